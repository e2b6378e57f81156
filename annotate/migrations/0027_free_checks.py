from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("annotate", "0026_trace_features"),
    ]

    operations = [
        # Projects that are under way keep to the sources that they have chosen.
        migrations.AddField(
            model_name="project",
            name="free_checks",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AlterField(
            model_name="project",
            name="free_checks",
            field=models.BooleanField(db_default=False, default=True),
        ),
    ]
