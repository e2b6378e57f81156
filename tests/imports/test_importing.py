import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from annotate.imports import importer, writer
from annotate.models import Annotation, Problem, SourceRecord, Trace, TraceText
from tests.support.records import SLIP, as_lines, numbered, position, prm800k_line, rated


def test_importing_a_file_twice_adds_nothing(researcher):
    records = [rated([1, -1]), SLIP, {"problem": "Alone"}, *numbered(2), *numbered(1)]
    first = researcher.upload(records)
    before = researcher.export_text("traces")

    second = researcher.upload(records)

    assert (first["added"], first["duplicates"], first["annotations"]) == (3, 2, 1)
    assert (second["added"], second["duplicates"], second["annotations"]) == (0, 5, 0)
    assert researcher.export_text("traces") == before


def test_a_trace_seen_again_is_remembered_with_its_ids_and_count(researcher, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 2)

    researcher.upload([SLIP, SLIP | {"id": "other"}, SLIP, SLIP])

    [trace] = researcher.export("traces")
    assert [(seen["id"], seen["count"]) for seen in trace["seen"]] == [("slip-1", 3), ("other", 1)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"problem": "x", "steps": [', "Not valid JSON"),
        ("[1, 2]", "is a JSON object"),
        ("[" * 5000 + "]" * 5000, "nested"),
        ({"q_text": "Why?", "response": "So."}, "as in --map problem=q_text."),
        ({"problem": " "}, "problem is empty"),
        ({"problem": 7}, "problem: Expected text"),
        ({"problem": "x", "steps": ["a", 2]}, "steps[1]"),
        ({"problem": "x", "steps": [{"text": "a", "kind": "song"}]}, "song"),
        ({"problem": "x", "steps": ["a"] * 5001}, "more than 5,000 steps"),
        ({"problem": "x", "solution": "text"}, "response=solution"),
        ({"problem": "x", "steps": ["a"], "label": 1}, "has 1 steps"),
        (rated([1, 1, 1, 1]), "4 ratings for 3 steps"),
        (rated([1, 2]), "annotations[0]: The rating of step 2 is 2"),
        (rated([True]), "is true"),
        (SLIP | {"annotations": [{"ratings": [1], "finish": "complete"}]}, "has no rating"),
        ({"problem": "x", "steps": '["a", "b'}, "cut short"),
        (SLIP | {"suggestions": [{"source": "m", "scores": [0.5]}]}, "1 scores for 3 steps"),
        (SLIP | {"suggestions": [{"source": "m", "scores": [1, 2, 3]}]}, "from 0 to 1"),
        (SLIP | {"version": 99, "trace_id": "x"}, "newer Steplabel"),
        (prm800k_line([position(("a", 1), chosen=4)]), "`chosen_completion` is 4"),
        (prm800k_line([position(("a", 5))]), "completions[0].rating"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_record_is_reported_with_line_and_cause_and_the_rest_are_kept(researcher, bad, cause):
    before, after = numbered(2)
    middle = bad if isinstance(bad, str) else json.dumps(bad)

    report = researcher.upload(f"{json.dumps(before)}\n\n{middle}\n{json.dumps(after)}")

    assert report["added"] == 2
    [rejection] = report["rejected"]
    assert rejection["line"] == 3
    assert cause in rejection["reason"]


@pytest.mark.parametrize(("content", "cause"), [(b"\n", "no records"), (b"\x1f\x8b\x08", "gzip")])
def test_a_file_with_nothing_readable_says_why(researcher, content, cause):
    assert cause in researcher.upload(content)["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("fields", "query", "doubt"),
    [
        ({"label": 1}, "", "read as in ProcessBench"),
        ({"ratings": [1, 1, 1]}, "", "came in as suggestions"),
        ({"split": "holdout"}, "", "not train, validation or test"),
        ({}, "map=answer=gold", "no `gold` to map"),
    ],
)
def test_a_record_that_may_mean_something_else_gets_a_warning(researcher, fields, query, doubt):
    [warning] = researcher.upload([SLIP | fields], query)["warnings"]

    assert doubt in warning


def test_a_mistyped_mapping_stores_nothing_and_is_reported_once(steplabel, write):
    file = write([{"problem": f"p{n}", "answer": "a"} for n in range(30)])

    result = steplabel("import", file, "--project", "p", "--map", "response=answr")

    assert result.err.count("\n") == 1
    assert "line 1 and 29 more, up to line 30: There is no `answr`" in result.err
    assert not Problem.objects.exists()


def test_a_crash_leaves_no_half_stored_trace_and_a_second_run_completes(researcher, monkeypatch):
    records = [rated([1, 1, 1], record=record) for record in numbered(5)]
    real, calls = writer.store_suggestions, []

    def crash_in_second_batch(*arguments):
        calls.append(real(*arguments))
        if len(calls) == 2:
            raise MemoryError

    monkeypatch.setattr(importer, "BATCH_RECORDS", 2)
    monkeypatch.setattr(writer, "store_suggestions", crash_in_second_batch)
    with pytest.raises(MemoryError):
        researcher.upload(records)

    tables = (Problem, Trace, TraceText, SourceRecord, Annotation)
    assert [table.objects.count() for table in tables] == [2] * 5
    assert "was interrupted" in researcher.page("import/").text
    assert researcher.upload(records)["added"] == 3


@pytest.mark.parametrize(
    ("label", "ratings"), [(-1, [1, 1, 1]), (0, [-1, None, None]), (2, [1, 1, -1])]
)
def test_processbench_counts_from_zero_and_minus_one_is_no_error(researcher, label, ratings):
    fields = {"generator": "g", "final_answer_correct": True}
    report = researcher.upload(json.dumps([numbered(1)[0] | fields | {"label": label}]))

    [trace] = researcher.export("traces")
    assert report["formats"] == ["processbench"]
    assert [(a["annotator"], a["ratings"]) for a in trace["annotations"]] == [
        ("ProcessBench", ratings)
    ]
    assert trace["meta"] == fields


def test_real_processbench_has_its_published_counts(researcher, real_data):
    report = researcher.upload((real_data / "processbench/gsm8k.json").read_bytes())

    labels = [row["labels"] for row in researcher.export("stepwise")]
    assert (report["added"], report["rejected"]) == (400, [])
    assert sum(all(row) for row in labels) == 193
    assert labels.count([False]) == 37


def test_without_labels_leaves_no_trace_of_them(researcher):
    researcher.upload([numbered(1)[0] | {"label": 1}, rated([1, -1])], "without_labels=true")

    traces = researcher.export("traces")
    assert [(t["annotations"], t["label"], "label" in t["meta"]) for t in traces] == [
        ([], None, False)
    ] * 2


def test_imported_ratings_are_not_cut_to_the_mode_and_never_supersede(researcher):
    twice = [{"annotator": "ann-1", "ratings": r} for r in ([1, 1, 1], [-1, 1, -1])]

    researcher.upload([SLIP | {"annotations": twice}])

    [trace] = researcher.export("traces")
    assert [a["ratings"] for a in trace["annotations"]] == [[1, 1, 1], [-1, 1, -1]]


def test_a_name_in_a_file_is_not_the_account_of_that_name(researcher, annotator):
    researcher.upload([SLIP | {"annotations": [{"annotator": "annotator", "ratings": [1, 1, 1]}]}])

    assert Annotation.objects.get().annotator.user is None
    assert "Reopen" not in annotator.page("my-labels/").text


def test_a_response_is_split_and_can_be_rebuilt_from_the_export(researcher):
    response = " First $$a\n\nb$$.\n\n\nSecond.\n"

    researcher.upload([{"problem": "p", "response": response}])

    [trace] = researcher.export("traces")
    texts = [step["text"] for step in trace["steps"]]
    assert texts == ["First $$a\n\nb$$.", "Second."]
    assert "".join(map(str.__add__, trace["separators"], [*texts, ""])) == response


def test_characters_that_a_database_cannot_hold_are_replaced(researcher):
    researcher.upload([{"problem": "a\0", "steps": ["\ud83d"], "meta": {"\0": float("nan")}}])

    [trace] = researcher.export("traces")
    assert (trace["problem"], trace["steps"][0]["text"], trace["meta"]) == ("a�", "�", {"�": None})


def test_references_fill_blanks_and_each_trace_keeps_its_own(researcher):
    answers = {"a": None, "b": "4", "c": "5"}

    for step, answer in answers.items():
        researcher.upload([{"problem": "p", "steps": [step], "answer": answer}])

    assert [trace["answer"] for trace in researcher.export("traces")] == ["4", "4", "5"]


def test_another_answer_for_a_stored_trace_is_reported_and_kept(researcher, trace):
    report = researcher.upload([SLIP | {"id": "theirs", "answer": "361"}])

    [exported] = researcher.export("traces")
    assert "another reference answer" in next(iter(report["warnings"]))
    assert (exported["answer"], exported["seen"][1]["meta"]["answer"]) == ("360", "361")


def test_splits_go_by_problem_in_about_the_stated_shares(researcher):
    problems = [f"What is {n} + 1?" for n in range(500)]
    variants = [text for problem in problems for text in (problem, f" {problem.upper()}")]

    researcher.upload([{"problem": text, "steps": ["a"]} for text in variants])

    splits = [trace["split"] for trace in researcher.export("traces")]
    assert splits[::2] == splits[1::2]
    assert 740 < splits.count("train") < 860
    assert 60 < splits.count("test") < 140


def test_a_named_split_is_used_but_never_moves_a_stored_problem(researcher):
    researcher.upload(numbered(10), "split=test")
    researcher.upload([record | {"split": "Test"} for record in numbered(20)[10:]])

    report = researcher.upload(numbered(1), "split=train")

    assert len(researcher.export("traces", "split=test")) == 20
    assert "another split" in next(iter(report["warnings"]))


def test_the_upload_page_imports_and_shows_rejections_as_text(researcher, work):
    content = as_lines([SLIP, {"<img src=x>": "y"}]).encode()

    researcher.import_on_page(content)
    work()

    page = researcher.page("import/").text
    assert "Added 1 trace." in page
    assert "Line 2:" in page
    assert "<img src=x>" not in page


def test_the_api_takes_a_form_upload_too(researcher):
    file = SimpleUploadedFile("a.jsonl", as_lines([SLIP]).encode())

    assert (
        researcher.api.post("/api/v1/projects/maths/imports/", {"file": file}).json()["added"] == 1
    )
