import pytest

from tests.support.images import as_url, picture
from tests.support.records import SLIP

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
