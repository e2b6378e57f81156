from unittest.mock import DEFAULT, Mock

import pytest

from annotate.imports import importer, writer
from annotate.jobs import lifecycle
from tests.support.images import as_url, picture
from tests.support.records import SLIP, as_lines, from_lines

PLAIN = ["csv", "stepwise", "processbench", "prm800k", "math_shepherd", "rlhflow"]


def with_image(colour, where):
    images = {"images": [as_url(picture(colour))]}
    steps = [{"text": SLIP["steps"][0]} | images, *SLIP["steps"][1:]]
    return SLIP | {"id": colour} | (images if where == "problem" else {"steps": steps})


@pytest.mark.parametrize("where", ["problem", "step"])
def test_a_plain_export_that_comes_back_adds_nothing(researcher, annotator, where):
    researcher.upload([with_image("red", where), with_image("blue", where)])
    annotator.label([1, -1])
    annotator.label([1, 1, 1])
    before = researcher.export("traces")

    for name in PLAIN:
        report = researcher.upload(researcher.export_text(name), "labelled_by=people")

        assert (name, report["duplicates"], report["warnings"]) == (name, 2, {})
        assert researcher.export("traces") == before


def test_an_edited_row_reaches_the_trace_that_its_id_names(researcher, annotator):
    researcher.upload([with_image("red", "problem"), with_image("blue", "problem")])
    annotator.label([1, -1])
    annotator.label([1, 1, 1])
    red, blue = researcher.export("processbench")

    researcher.upload([red | {"label": -1}], "unnamed_labels=ruling")
    report = researcher.upload([blue | {"id": "whose?", "label": 0}], "unnamed_labels=ruling")

    assert [each["label"] for each in researcher.export("processbench")] == [-1, -1]
    assert (report["duplicates"], report["warnings"]) == (0, {})
    assert [each["line"] for each in report["rejected"]] == [1]


@pytest.fixture
def edited_rows(researcher, annotator):
    """A new trace, a row that could be of either stored one, and two more new traces."""
    researcher.upload([with_image("red", "problem"), with_image("blue", "problem")])
    annotator.label([1, 1, 1])
    annotator.label([1, 1, 1])
    row = researcher.export("stepwise")[0] | {"labels": [True, False, False]}
    first, *others = (row | {"prompt": f"Another problem, {n}"} for n in range(3))
    return [first, row, *others]


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_an_edited_row_of_no_one_trace_is_rejected(
    project, edited_rows, steplabel, write, tmp_path, flags
):
    how = ("--project", project.slug, "--labelled-by", "people", "--json", *flags)

    result = steplabel("import", write(edited_rows), *how, "--rejected", tmp_path / "rejected")

    assert (result.status, result.json["added"], result.json["duplicates"]) == (1, 3, 0)
    assert "line 2: The row has text of a stored trace with images" in result.err
    assert "export them as csv or traces" in result.err
    assert from_lines((tmp_path / "rejected").read_text()) == edited_rows[1:2]


def test_a_job_that_goes_on_after_such_a_row_stores_each_other_once(
    work, researcher, edited_rows, monkeypatch
):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 3)
    monkeypatch.setattr(lifecycle, "FIRST_BACK_OFF_SECONDS", 0)
    store = Mock(wraps=writer.store_gold, side_effect=[DEFAULT, MemoryError, DEFAULT])
    monkeypatch.setattr(writer, "store_gold", store)
    researcher.import_on_page(as_lines(edited_rows))

    work()

    [report] = (job["result"] for job in researcher.jobs() if job["kind"] == "import")
    assert (report["added"], report["duplicates"], store.call_count) == (3, 0, 3)
    assert [each["line"] for each in report["rejected"]] == [2]
