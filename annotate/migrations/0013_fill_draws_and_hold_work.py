from typing import Any

from django.db import migrations
from django.db.models import Exists, F, Max, OuterRef, TextField
from django.db.models.functions import MD5, Cast, Concat, Left, Random
from django.utils import timezone


def fill_draws(apps: Any, _: Any) -> None:
    """The blind set, overlap and spot checks stay as they are. Only gold's order is drawn anew."""
    random_digits = Left(MD5(Cast(Random(), TextField())), 8)
    traces = apps.get_model("annotate", "Trace").objects
    traces.update(draw=Concat(Left("digest", 24), random_digits, output_field=TextField()))


def date_models_and_doubts(apps: Any, _: Any) -> None:
    apps.get_model("annotate", "ModelVersion").objects.update(labels_read_at=F("created_at"))
    acceptances = apps.get_model("annotate", "Acceptance").objects
    for each in acceptances.filter(is_imported=True, state="done"):
        if (each.result or {}).get("in_doubt"):
            each.withdrawn_at = timezone.now()
            each.save()
            # They had left the queue, so each wants one person again.
            unlabelled = apps.get_model("annotate", "Trace").objects.filter(
                pk__in=each.pool.values("trace"), annotations=None, gold=None, is_archived=False
            )
            unlabelled.update(wanted=1)
    # The statistics job then rechecks the project's own audits, and everyone's stage.
    apps.get_model("annotate", "Project").objects.update(label_changes=F("label_changes") + 1)


def score_revised_gold(apps: Any, _: Any) -> None:
    annotations = apps.get_model("annotate", "Annotation").objects
    later = annotations.filter(assignment=OuterRef("assignment"), revision__gt=OuterRef("revision"))
    revised = annotations.filter(~Exists(later), purpose="gold", revision__gt=1)
    for each in revised.filter(trace__gold__isnull=False).exclude(finish="partial"):
        is_right = each.finish == "complete" and each.first_error in each.trace.gold.first_errors
        each.assignment.is_right = None if each.finish == "give_up" else is_right
        each.assignment.save()


def update_annotators(apps: Any, _: Any) -> None:
    events = apps.get_model("annotate", "Event").objects.filter(action="resumed")
    let_through = {(each.project_id, (each.details or {}).get("person_id")) for each in events}
    for each in apps.get_model("annotate", "Annotator").objects.select_related("project"):
        judged = each.annotations.filter(assignment__lte=each.judged_after, revision=1)
        each.judged_since = judged.aggregate(last=Max("made_at"))["last"]
        stage = each.stage_before if each.stage == "set_aside" else each.stage
        was_let_in = each.test_result or (each.project_id, each.user_id) in let_through
        each.is_test_waived = bool(was_let_in) and stage in ("working", "paused")
        if each.test_result:
            _group_last_try(each)
        each.save()
        if each.stage in ("paused", "failed"):
            standing = each.annotations.filter(superseded_at=None)
            standing.update(is_held=True, is_set_aside=True, superseded_at=timezone.now())


def _group_last_try(annotator: Any) -> None:
    """It is marked from its answers from now on, so it no longer counts in `failed_tries`."""
    right, of = annotator.test_result
    has_failed = right / of < annotator.project.pass_mark
    answered = annotator.assignments.filter(
        purpose="screening", pk__lte=annotator.judged_after, trace__gold__is_doubted=False
    )
    ids = list(answered.order_by("-pk").values_list("pk", flat=True)[:of])
    if ids and annotator.failed_tries >= has_failed:
        finished = annotator.assignments.filter(pk__range=(ids[-1], annotator.judged_after))
        finished.filter(purpose="screening").update(test_try=ids[0])
        annotator.judged_after = ids[-1] - 1
        annotator.failed_tries -= has_failed


class Migration(migrations.Migration):
    dependencies = [("annotate", "0012_held_work_and_keyed_draws")]

    operations = [
        migrations.RunPython(step, migrations.RunPython.noop)
        for step in (fill_draws, date_models_and_doubts, score_revised_gold, update_annotators)
    ]
