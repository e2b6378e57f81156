from datetime import timedelta

from django.db import models
from django.utils import timezone


class FormReceipt(models.Model):
    """Says that a form has been received, so that another copy of it is not acted on."""

    # Form tokens expire after this long too, so none outlives its receipt.
    KEPT = timedelta(days=30)

    digest = models.CharField(max_length=64, unique=True)
    received_at = models.DateTimeField(default=timezone.now, db_index=True)
    # Encrypted with a key that is made from the form, and is not stored. Empty until the view ends.
    reply = models.TextField(blank=True)
