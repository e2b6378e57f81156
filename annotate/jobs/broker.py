"""The Celery application. Its one task tells a worker to look at a queue.

The job rows are the truth, so losing or repeating a message does no harm.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from django.conf import settings

from annotate.errors import InvalidError

if TYPE_CHECKING:
    from celery import Celery
    from kombu import Connection

WAKE = "steplabel.wake"
CONNECT_SECONDS = 2

logger = logging.getLogger(__name__)
_is_down = False


@cache
def application() -> "Celery":
    from celery import Celery  # slow to import, and most commands send nothing

    app = Celery("steplabel", fixups=[])
    app.conf.update(
        broker_url=settings.CELERY_BROKER_URL,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_connection_timeout=CONNECT_SECONDS,
        broker_heartbeat=0,  # a solo worker answers no heartbeat while it works
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    if not settings.CELERY_BROKER_URL:
        folder = str(settings.HOME / "queue")
        app.conf.broker_transport = "annotate.jobs.transport:Transport"
        app.conf.broker_transport_options = {
            "data_folder_in": folder,
            "data_folder_out": folder,
            "polling_interval": 0.2,
        }
    elif settings.CELERY_BROKER_URL.startswith("redis"):
        app.conf.broker_transport_options = {
            # How long one blocking read lasts. A message ends it at once.
            "polling_interval": 10,
            # If Redis is down when a worker acknowledges, that worker never reads another message.
            "ack_emulation": False,
        }
    return app


def check() -> None:
    """Refuse a broker that can never work. One that is merely down may come back."""
    try:
        application().connection_for_write().create_transport()
    except (ImportError, AttributeError):
        raise InvalidError(
            "The client for CELERY_BROKER_URL is not installed. For Redis: pip install '.[redis]'"
        ) from None
    except (KeyError, ValueError):
        raise InvalidError("CELERY_BROKER_URL must look like redis://host:6379/0.") from None


def is_reachable() -> bool:
    try:
        with _connection() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception:  # each transport has errors of its own
        return False
    return True


def notify_workers(queue: str) -> None:
    """Wake a worker, unless a message waits. If the broker is down, the scheduler retries."""
    global _is_down
    app, name = application(), broker_queue(queue)
    try:
        with _connection() as connection:
            declared: Any = app.amqp.queues[name](connection.default_channel).queue_declare()
            if not declared.message_count:
                app.send_task(WAKE, [queue], queue=name, connection=connection, retry=False)
    except Exception as error:  # each transport has errors of its own
        if not _is_down:
            logger.warning("Jobs wait, for the broker does not answer (%s).", type(error).__name__)
        _is_down = True
    else:
        _is_down = False


def consume(queue: str, wake: Callable[[str], None]) -> None:
    """Be a Celery worker on one queue, in this process, until it is killed."""
    application().task(name=WAKE)(wake)
    application().WorkController(
        pool_cls="solo",
        concurrency=1,
        queues=[broker_queue(queue)],
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    ).start()


def broker_queue(queue: str) -> str:
    return f"steplabel-{queue}"


def _connection() -> "Connection":
    timeouts = dict.fromkeys(("socket_connect_timeout", "socket_timeout"), CONNECT_SECONDS)
    return application().connection_for_write(transport_options=timeouts | {"max_retries": 0})
