"""Job rows, leases and the Celery application."""
