from django.db import models


class SiteSettings(models.Model):
    """What admins have chosen for the whole site. There is one row, or none yet."""

    run_code = models.BooleanField(default=False)
