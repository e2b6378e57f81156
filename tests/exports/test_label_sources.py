"""Which labels an export takes, what it says it lost, and the Hugging Face folder."""

import csv
import gzip
import io

import pytest

from annotate.exports.registry import EXPORTERS
from annotate.reward_models.training_data import example_of
from annotate.traces.load import TraceLoader
from tests.support.label_sources import upload_mixed_sources
from tests.support.records import SLIP, numbered, rated

OF_TRACES = [name for name, each in EXPORTERS.items() if each.is_importable]


@pytest.fixture
def mixed(researcher):
    upload_mixed_sources(researcher)


def test_machine_labels_are_opt_in_and_marked_and_never_replace_peoples(researcher, mixed):
    def sources(query):
        return [(r["prompt"], r.get("label_source")) for r in researcher.export("stepwise", query)]

    assert sources("") == [("Problem 1", None), ("Problem 2", None)]
    assert sources("people_only=true") == sources("")
    assert sources("blind_only=true") == [("Problem 1", None)]
    assert sources("machine_labels=machine-1") == [
        ("Problem 1", "human"),
        ("Problem 2", "assisted"),
        ("Problem 3", "machine"),
    ]
    assert sources("machine_labels=machine-1&blind_only=true") == [
        ("Problem 1", "human"),
        ("Problem 3", "machine"),
    ]
    assert researcher.get("exports/stepwise/", machine_labels="judge").status_code == 400
    both = researcher.get("exports/stepwise/", machine_labels="machine-1", people_only="true")
    assert both.status_code == 400
    assert "Choose one" in both.text


@pytest.mark.parametrize("name", OF_TRACES)
def test_a_machines_label_never_comes_back_as_a_persons(admin, mixed, name):
    reply = admin.get(
        f"exports/{name}/", machine_labels="machine-1", search="Problem 3", split="test"
    )
    copy = admin.in_new_project("copy")

    report = copy.upload(b"".join(reply.streaming_content), "labelled_by=people")

    assert (report["added"], report["annotations"], report["rejected"]) == (1, 0, [])
    assert [each["ratings"] for each in copy.export("traces")[0]["suggestions"]] == [[1, 1, -1]]


def test_what_a_format_cannot_hold_is_reported_by_every_entry_point(
    researcher, mixed, steplabel, tmp_path
):
    losses = {
        "unrated steps left out": 2,
        "neutral ratings written as correct": 2,
        "traces left out, as their annotations give no label": 1,
    }

    report = researcher.get("exports/stepwise/report/", label_source="true").json()
    page = researcher.send_form("export/", format="stepwise", neutral="true", count="")
    command = steplabel("export", "--project", "maths", "--format", "stepwise")

    assert report == {
        "rows": 2,
        "labels": {"human": 1, "assisted": 1},
        "losses": losses,
        "traces": 2,
    }
    for told in (page.text, command.err):
        assert "Neutral ratings written as correct: 2" in told
        assert "do not mark as such" in told


def test_the_outputs_name_never_belies_its_content(mixed, steplabel, tmp_path):
    export = ("export", "--project", "maths", "--format", "csv", "--output")

    assert steplabel(*export, tmp_path / "a.xlsx").status == 2
    assert steplabel(*export, tmp_path / "a.csv.gz").status == 0
    assert b"Problem 1" in gzip.decompress((tmp_path / "a.csv.gz").read_bytes())


def test_marks_reach_the_label_the_exports_and_training(researcher):
    def by(name, *marks):
        notes = [{"step": n, "mark": mark} for n, mark in enumerate(marks, 1) if mark]
        return {"annotator": name, "ratings": [-1, -1, 1], "notes": notes}

    opinions = [by("a", "exploration", "corrected_later", "exploration"), by("b")]
    researcher.upload(
        [SLIP | {"annotations": [*opinions, by("c", "exploration", "corrected_later")]}]
    )

    assert researcher.export("traces")[0]["label"]["marks"] == [
        "exploration",
        "corrected_later",
        None,
    ]
    assert researcher.export("stepwise")[0]["labels"] == [True, False, True]
    assert researcher.export("stepwise", "forgive_corrected=true")[0]["labels"] == [True] * 3
    assert researcher.export("processbench")[0]["label"] == -1
    (record,) = (
        TraceLoader(researcher.project).some_traces([researcher.project.traces.get().pk]).values()
    )
    assert example_of(record).ratings == (0, -1, 1)


def test_a_spreadsheet_shows_a_step_that_looks_like_a_formula_as_text(researcher):
    researcher.upload([rated([1, 1, 1, -1], record=SLIP | {"steps": ["=1+1", "+2", "-3x", "@a"]})])

    rows = list(csv.DictReader(io.StringIO(researcher.export_text("csv"))))

    assert [row["text"] for row in rows] == ["'=1+1", "'+2", "'-3x", "'@a"]
    assert [row["rating"] for row in rows] == ["1", "1", "1", "-1"]


def test_an_export_sends_bytes_before_it_has_read_the_project(
    researcher, django_assert_max_num_queries
):
    researcher.upload([rated([-1], record=each) for each in numbered(1500, steps=8)])

    for name in set(OF_TRACES) - {"huggingface"}:
        with django_assert_max_num_queries(40):
            assert next(iter(researcher.get(f"exports/{name}/").streaming_content)), name


def test_an_export_of_labels_reads_no_unlabelled_trace(researcher, django_assert_max_num_queries):
    researcher.upload([*numbered(1500), rated([-1])])

    with django_assert_max_num_queries(20):
        assert len(researcher.export("stepwise")) == 1
