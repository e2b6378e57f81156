"""Replies in one file, and their problems in another."""

import json

import pytest

from annotate.models import Trace
from tests.support.images import picture
from tests.support.saved import as_csv, as_jsonl, as_rows, as_zip, read

PROBLEMS = [{"id": n, "question": f"What is {n} + {n}?", "answer": str(2 * n)} for n in (1, 2, 3)]
REPLIES = [{"id": str(n), "response": f"{n} twice.", "answer": "9"} for n in (3, 1, 2)]
JOINED = {(f"What is {n} + {n}?", f"{n} twice.", str(2 * n)) for n in (1, 2, 3)}


def exported(researcher):
    rows = researcher.export("traces")
    return {(row["problem"], row["steps"][0]["text"], row["answer"]) for row in rows}


def zipped(files, **options):
    readings = read(as_zip({name: as_jsonl(each) for name, each in files.items()}), **options)
    traces = [each.trace for each in readings if hasattr(each, "trace")]
    return traces, [each for each in readings if hasattr(each, "reason")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set/data").mkdir(parents=True)
    (tmp_path / "set/a.png").write_bytes(picture())
    (tmp_path / "set/test.csv").write_text(
        as_csv(as_rows([p | {"image": "a.png"} for p in PROBLEMS]))
    )
    (tmp_path / "set/data/out.jsonl").write_bytes(as_jsonl(REPLIES))


@pytest.mark.parametrize(
    "arguments",
    [
        "set/data/out.jsonl --join set/test.csv",
        "set/test.csv --join set/data/out.jsonl",
        "set/test.csv set/data/out.jsonl",
        "set/test.csv --join set/data",
        "- --join set/test.csv",
        "set",
    ],
)
def test_the_obvious_commands_join(researcher, steplabel, folder, arguments):
    stdin = as_jsonl(REPLIES).decode()

    result = steplabel("import", *arguments.split(), "--project", "maths", stdin=stdin)

    assert (result.status, exported(researcher)) == (0, JOINED)
    assert all(len(row["images"]) == 1 for row in researcher.export("traces"))
    if arguments == "set":
        assert {trace.problem.split for trace in Trace.objects.all()} == {"test"}


def test_a_replys_settings_are_not_taken_for_its_request():
    replies = [each | {"params": {"temperature": 1}} for each in REPLIES]

    traces, rejections = zipped({"a.jsonl": PROBLEMS, "b.jsonl": replies})

    assert ([len(trace.steps) for trace in traces], rejections) == ([1, 1, 1], [])


def test_problems_that_no_file_answers_are_reported_with_those_files():
    traces, _ = zipped({"a.jsonl": PROBLEMS, "b.jsonl": REPLIES[:1], "c.jsonl": REPLIES[1:2]})

    assert any("b.jsonl and 1 more file has" in each for each in traces[-1].warnings)


def test_only_a_dumps_own_totals_are_passed_over():
    files = {"run.jsonl": PROBLEMS[:1], "judge_metrics.json": PROBLEMS[1:]}

    traces, rejections = zipped(files | {"run_qwen-boxed_metrics.json": [{"acc": 50.0}]})

    assert (len(traces), rejections) == (3, [])


def test_replies_alone_are_refused_with_the_command_that_joins(steplabel, folder):
    result = steplabel("import", "set/data/out.jsonl", "--project", "maths")

    assert (result.status, "--join FILE" in result.err, "--map" in result.err) == (1, True, False)


def test_an_empty_file_of_replies_is_reported(steplabel, folder, write):
    result = steplabel("import", write(""), "--join", "set/test.csv", "--project", "maths")

    assert (result.status, "holds no records" in result.err) == (1, True)


def test_a_zip_is_joined_on_the_page(researcher, work):
    replies = [{"n": each["id"], "response": each["response"]} for each in REPLIES]
    content = as_zip({"problems.jsonl": as_jsonl(PROBLEMS), "z.jsonl": as_jsonl(replies)})

    assert "under “Join by”" in researcher.browser.get(researcher.preview(content, "a.zip")).text
    researcher.import_on_page(content, "a.zip", join_by="n=id")
    work()

    assert exported(researcher) == JOINED


def test_unmatched_and_repeated_keys_are_reported():
    problems = [*PROBLEMS, PROBLEMS[0], PROBLEMS[1] | {"question": "Another?"}]
    replies = [{"id": n, "response": f"Reply {at}."} for at, n in enumerate([1, 1, 2, 8, None])]

    traces, rejected = zipped({"p.jsonl": problems, "r.jsonl": replies})

    assert [(each.seen[0].id, bool(each.steps)) for each in traces] == [(1, True)] * 2 + [
        (3, False)
    ]
    assert any("earlier reply has the same `id`" in each for each in traces[1].warnings)
    assert any("r.jsonl has the `id` “3”" in each for each in traces[2].warnings)
    assert [(each.file, each.line, each.reason) for each in rejected] == [
        ("r.jsonl", 3, "Records of p.jsonl that differ have the `id` “2”, at line 2 and line 5."),
        ("r.jsonl", 4, "No record of p.jsonl has the `id` “8”."),
        ("r.jsonl", 5, "The record has no `id` to join by."),
    ]


def test_a_doubtful_key_is_never_guessed():
    replies = [{"id": 1, "question_id": 3, "response": "3 twice."}]
    files = {"p.jsonl": PROBLEMS, "r.jsonl": replies}

    guessed, [refusal] = zipped(files)
    named, _ = zipped(files, join_by="question_id=id")
    in_order, _ = zipped(files, join_by="order")

    assert ("--join-by" in refusal.reason, any(each.steps for each in guessed)) == (True, False)
    assert (named[0].problem, in_order[0].problem) == ("What is 3 + 3?", "What is 1 + 1?")


def test_batches_with_the_same_ids_go_with_their_own_requests_and_failures_are_rejected():
    def request(text):
        return {"custom_id": "a", "body": {"messages": [{"role": "user", "content": text}]}}

    def reply(text):
        body = {"choices": [{"message": {"role": "assistant", "content": text}}]}
        return {"custom_id": "a", "response": {"status_code": 200, "body": body}, "error": None}

    failure = {"custom_id": "a", "response": None, "error": {"message": "It expired."}}
    files = {f"b{n}_input.jsonl": [request(f"Ask {n}")] for n in (1, 2, 3)}
    files |= {f"b{n}_output.jsonl": [reply(f"Say {n}")] for n in (1, 2)}

    traces, [rejected] = zipped(files | {"b3_errors.jsonl": [failure]})

    assert [(t.problem, t.steps[0].text) for t in traces] == [
        ("Ask 1", "Say 1"),
        ("Ask 2", "Say 2"),
    ]
    assert "It expired." in rejected.reason


def test_rejected_records_of_a_join_import_again(steplabel, folder, tmp_path):
    (tmp_path / "set/a.png").rename("b.png")

    steplabel("import", "set", "--project", "maths", "--rejected", "left.jsonl")
    again = steplabel("import", "left.jsonl", "--project", "maths", "--without-images", "--json")

    assert json.loads(again.out)["added"] == 3
