SLUG_ADVICE = "Use only Latin letters, digits, - and _, with no spaces."


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict_name(first_error: int | None) -> str:
    """0 stands for a sound trace, and None for a source that did not say."""
    if first_error is None:
        return "no verdict"
    return f"step {first_error}" if first_error else "no error"
