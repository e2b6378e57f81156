import io

import pytest

from annotate.errors import InvalidError
from annotate.formats.rejects import RejectedRows
from annotate.formats.tables.mapping import parse_mapping
from tests.support.saved import as_csv, as_jsonl, read, traces_in

TWO_STEPS = {"question": "q", "steps": ["a", "b"]}


def one(record, *pairs, **options):
    [reading] = read(as_jsonl([record]), mapping=parse_mapping(list(pairs)), **options)
    return getattr(reading, "trace", reading)


def texts(trace):
    return [step.text for step in trace.steps]


@pytest.mark.parametrize(
    "record",
    [
        {"question": "q", "response": "a\n\nb", "gold": 4},
        {"Prompt": "q", "Completion": "a\n\nb", "Ground Truth": "4"},
        {"input": "q", "modelOutput": ["a", "b"], "target": 4.0},
        {"problem": "q", "completion": "a\n\nb", "correct_answer": ["4"]},
        {"query": "q", "steps": "a\n\nb", "answer": "4"},
        {"question": "q", "Step 2": "b", "Step 1": "a", "Step 3": None, "answer": "4"},
        {"problem": "q", "steps": [{"step": 1, "content": "a"}, {"content": "b"}], "answer": "4"},
        {"question": "q", "output": "a\n\nb", "answer": "5", "ground_truth": "4"},
    ],
    ids=range(8),
)
def test_usual_names_are_guessed(record):
    trace = one(record)

    assert (trace.problem, texts(trace), trace.references.answer) == ("q", ["a", "b"], "4")


def test_guesses_are_reported_and_the_rest_is_kept():
    trace = one(
        {"question": "q", "output": "a", "qid": 3, "history": "long", "meta": "m", "x": [1]}
    )

    assert "problem=question, response=output, id=qid" in trace.warnings[0]
    assert trace.seen[0].meta == {"history": "long", "meta": "m", "x": [1]}


def test_an_instruction_is_joined_to_its_input():
    assert one({"instruction": "Add", "input": "1, 2", "output": "3"}).problem == "Add\n\n1, 2"


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_a_column_of_thinking_comes_before_the_response(name):
    trace = one({"question": "q", name: "Hmm.", "response": "Two."})

    assert [step.kind for step in trace.steps] == ["thinking", "reasoning"]
    assert "Hmm." in trace.steps[0].text


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"prompt": "a", "input": "b"}, "--map problem=prompt or --map problem=input"),
        ({"question": "q", "completion": "a", "output": "b"}, "--map response=output"),
        ({"question": "q", "solution": "a"}, "--map reference_solution=solution"),
        ({"question": "q", "steps": '["a", "b'}, "cut short"),
        ({"question": "q", "messages": "[{'role': 'us"}, "`messages` starts as a list"),
        (TWO_STEPS | {"labels": [1, 0]}, "--map step_correct=labels"),
        (TWO_STEPS | {"ratings": [1, 5]}, "5 is not a rating"),
        ({"question": "q", "response": "a\n\nb\n\nc", "ratings": [1, -1]}, "split into 3 steps"),
    ],
)
def test_what_is_ambiguous_is_rejected_with_the_way_out(record, advice):
    assert advice in one(record).reason


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"question": "q", "prompt": "Solve q"}, "--map problem=prompt"),
        ({"problem": "q", "model_out": "First we add the two"}, "--map response=model_out"),
        (TWO_STEPS | {"ratings": [1, 0]}, "--map step_correct="),
        (TWO_STEPS | {"error_step": 1}, "--map first_error_from_0=error_step"),
    ],
)
def test_what_is_doubtful_gets_a_warning_with_the_way_out(record, advice):
    assert advice in " ".join(one(record).warnings)


def test_a_mapping_overrides_reaches_into_fields_and_loses_nothing():
    record = {"Q Text": "q", "out": {"choices": [{"text": "a"}]}, "steps": 7, "gold": "1", "x": "2"}

    trace = one(record, "problem=q text", "response=out.choices.0.text", "answer=x")

    assert (trace.problem, texts(trace), trace.references.answer) == ("q", ["a"], "2")
    assert trace.seen[0].meta == {"out": record["out"], "steps": 7, "gold": "1"}


def test_a_mapping_can_name_a_field_of_any_format():
    content = as_csv([["Log"], ["[{'role': 'user', 'content': 'q'}]"]])

    assert read(content, mapping=parse_mapping(["messages=log"]))[0].format == "chats"
    with pytest.raises(InvalidError, match="FIELD=COLUMN"):
        parse_mapping(["q_text=problem"])


@pytest.mark.parametrize(
    ("value", "ours", "ratings"),
    [
        ([1, -1], "ratings", [1, -1]),
        ("Correct; neutral", "ratings", [1, 0]),
        ("good bad", "ratings", [1, -1]),
        ("+-", "ratings", [1, -1]),
        (",-1", "ratings", [None, -1]),
        ([1, 0], "step_correct", [1, -1]),
        (1, "first_error_from_0", [1, -1]),
        (1, "first_error_from_1", [-1, None]),
        (-1, "first_error_from_0", [1, 1]),
        (0, "first_error_from_1", [1, 1]),
    ],
)
def test_labels_are_a_suggestion_unless_someone_is_named(value, ours, ratings):
    record = TWO_STEPS | {"x": value}

    unsigned, signed = one(record, f"{ours}=x"), one(record | {"annotator": "kim"}, f"{ours}=x")

    assert (unsigned.annotations, unsigned.suggestions[0].ratings) == ([], ratings)
    assert [(a.annotator, a.ratings) for a in signed.annotations] == [("kim", ratings)]


def test_a_first_error_past_the_last_step_is_rejected():
    assert "past the last" in one(TWO_STEPS | {"x": 2}, "first_error_from_0=x").reason


def test_only_an_incorrect_step_can_be_corrected_later():
    def rated(rating):
        notes = [{"step": 1, "mark": "corrected_later", "bad_split": True}]
        return {
            "problem": "q",
            "steps": ["a"],
            "annotations": [{"ratings": [rating], "notes": notes}],
        }

    [note] = one(rated(-1)).annotations[0].notes

    assert (note.mark, note.bad_split) == ("corrected_later", True)
    assert "not rated -1" in one(rated(1)).reason


def test_rejected_rows_are_safe_in_a_spreadsheet_and_import_once_mended():
    rejects = RejectedRows(io.BytesIO())
    read("question;steps;ratings\ngood;a;1\n=1+1;'-b;maybe\n", rejects)

    saved = rejects.file.getvalue()

    assert (rejects.suffix, rejects.count) == (".csv", 1)
    assert b"\r\n'=1+1,''-b,maybe,\"Line 3: " in saved
    [trace] = traces_in(saved.replace(b",maybe,", b",-1,"))
    assert (trace.problem, texts(trace), trace.seen[0].meta) == ("=1+1", ["'-b"], {})


def test_rejected_json_is_kept_a_record_a_line_with_its_own_bytes():
    rejects = RejectedRows(io.BytesIO())

    read(b'[{"problem": "ok"},\n{"q":\n1},\n{"problem": "caf\xe9"}]', rejects)

    assert (rejects.suffix, rejects.count) == (".jsonl", 2)
    assert rejects.file.getvalue() == b'{"q": 1}\n{"problem": "caf\xe9"}\n'


@pytest.mark.parametrize("name", ["DeepSeek-R1_aime2024.jsonl", "QwQ-32B_aime2024.jsonl"])
def test_real_thinking_traces_import_by_their_names(real_data, name):
    traces = traces_in((real_data / "think_traces" / name).read_bytes())

    assert len(traces) == 30
    assert all(trace.steps and trace.seen[0].id for trace in traces)
