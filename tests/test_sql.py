"""The plain SQL of the hot paths reads and writes what the ORM would."""

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from annotate import sql
from annotate.models import (
    Annotation,
    Annotator,
    ApiToken,
    Assignment,
    Image,
    Problem,
    Project,
    TraceText,
    User,
)


def fields_of(instance):
    values = {field.attname: getattr(instance, field.attname) for field in instance._meta.fields}
    return {name: (type(value), value) for name, value in values.items()}


def test_rows_are_read_as_the_orm_reads_them(annotator, trace):
    annotator.label([-1])

    for model in (Annotation, Annotator, ApiToken, Assignment, Project, TraceText, User):
        read = sql.filter_models(model, "1 = 1 ORDER BY 1", [])
        assert read
        assert list(map(fields_of, read)) == list(map(fields_of, model.objects.order_by("pk")))


def test_an_instance_is_inserted_and_then_updated_in_the_named_fields(project, trace):
    annotator = project.annotators.create(name="someone")
    saved = Assignment(
        trace=trace, annotator=annotator, state="open", expires_at=timezone.now(), draft={"é": 1}
    )

    sql.save(saved)
    assert fields_of(Assignment.objects.get()) == fields_of(saved)

    saved.draft, saved.slot = None, 3
    sql.save(saved, ("draft",))
    assert Assignment.objects.filter(draft__isnull=True, slot=None).exists()


def test_a_broken_constraint_raises_djangos_error(project):
    project.annotators.create(name="someone")

    with pytest.raises(IntegrityError), transaction.atomic():
        sql.save(Annotator(project=project, name="someone"))


def test_inserted_rows_keep_their_order_and_every_character(project):
    texts = ["a\tb\nc\r\n", "\\N", "\\.", "", "é \U0001f600 \\frac{1}{2} %s"]
    rows = [
        {"project_id": project.pk, "digest": str(n), "split": "train", "answer": None}
        | {"text": text, "images": [text]}
        for n, text in enumerate(texts)
    ]

    sql.insert(Problem, rows)

    assert list(Problem.objects.order_by("pk").values(*rows[0])) == rows


def test_inserted_rows_that_break_a_constraint_raise_djangos_error(project):
    with pytest.raises(IntegrityError), transaction.atomic():
        sql.insert(Image, [{"project_id": project.pk, "name": "twice.png"}] * 2)
