"""An import of several batches, which commits each while it reads the next."""

import threading

import pytest

from annotate.imports import importer, writer
from annotate.models import Image
from tests.support.records import numbered

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 2)


def test_later_records_find_the_traces_of_earlier_batches(researcher):
    traces = [each | {"id": f"t{n}"} for n, each in enumerate(numbered(6))]
    threads = threading.active_count()

    report = researcher.upload([*traces, {"id": "t5", "annotations": [{"ratings": [-1]}]}])

    assert (report["added"], report["attached"], report["rejected"]) == (6, 1, [])
    assert threading.active_count() <= threads
    assert [each["id"] for each in researcher.export("traces") if each["label"]] == ["t5"]


@pytest.mark.parametrize("failing", [2, 3])
def test_a_commit_that_fails_ends_the_import(project, steplabel, write, monkeypatch, failing):
    batches = []

    def break_a_foreign_key(run, batch, report):
        batches.append(batch)
        if len(batches) == failing:
            Image.objects.create(project_id=project.pk + 1, name="of no project")

    monkeypatch.setattr(writer, "store_gold", break_a_foreign_key)

    result = steplabel("import", write(numbered(6)), "--project", project.slug)

    assert (result.status, len(batches)) == (1, failing)
    assert "The database failed" in result.err
    assert project.traces.count() == 2 * (failing - 1)
    assert project.imports.get().report is None
