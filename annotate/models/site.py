from django.db import models

from annotate.models.fields import JsonField


class SiteSettings(models.Model):
    """What admins have chosen for the whole site. There is one row, or none yet."""

    run_code = models.BooleanField(default=False)
    # The secret of `labelling.draws`, in hex. No page or route shows it.
    draw_key = models.CharField(max_length=64, blank=True, default="", db_default="")
    # Set from the commit of a restore until its models are in place. See `backups/staging.py`.
    unfinished_restore = JsonField(null=True)
