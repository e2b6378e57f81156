from typing import Any

from django.db import migrations


def forwards(apps: Any, schema_editor: Any) -> None:
    # An account that was closed while a project was deleted had kept its role there.
    apps.get_model("annotate", "Membership").objects.filter(user__is_active=False).delete()
    # Stored figures that were counted by UTC days are marked as out of date.
    apps.get_model("annotate", "Statistics").objects.update(label_changes=-1)


class Migration(migrations.Migration):
    dependencies = [("annotate", "0009_text_hash_and_siblings_checksum")]

    operations = [migrations.RunPython(forwards, migrations.RunPython.noop)]
