"""What is logged, and in which form."""

from typing import Any

from steplabel.settings import values


def configuration(log_format: str, *, with_messages: bool) -> dict[str, Any]:
    """A terminal stays quiet. A collector of JSON gets a line for each request and each job."""
    usual = "info" if log_format == "json" else "warning"
    others = sorted({"info", "warning", "error"} - {usual})
    level = values.choice("STEPLABEL_LOG_LEVEL", usual, *others).upper()
    lines = {"()": f"steplabel.logs.{log_format.capitalize()}Lines", "with_messages": with_messages}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": lines},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        "root": {"handlers": ["stderr"], "level": "ERROR"},
        "loggers": {
            "django": {"level": "ERROR"},
            "annotate": {"level": level},
            "inference": {"level": "WARNING"},
        },
    }
