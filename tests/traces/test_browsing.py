import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotate.traces import browser, search
from tests.support.records import SLIP, numbered, rated, suggested

THREE = ["One.", "Two.", "Three."]


def named(name, problem=None, steps=THREE, **fields):
    return {"id": name, "problem": problem or f"Problem {name}", "steps": steps} | fields


def noted(record, finish="complete", **note):
    annotation = {"annotator": "ann-9", "ratings": [1, 1, 1], "notes": [{"step": 1} | note]}
    return record | {"annotations": [annotation | {"finish": finish}]}


CORPUS = [
    named("plain", "Été: what is 50% of \\frac{1}{2}?", meta={"model": {"size": 7.0}}),
    named("steps", steps=['Say "HELLO"', "to the\nworld"], tags=["a", "b"], split="test"),
    suggested([1, 1, 1], record=rated([1, -1], record=named("disputed", ok=True))),
    suggested([None, -1, 1], record=rated([0, -1], record=named("agreed"))),
    rated([1, 1, 1], [1, 1, 1], [-1], record=named("outvoted")),
    rated([1, 1, 1], [1, -1], record=named("tied")),
    noted(named("flagged"), flagged=True),
    noted(named("miscut"), "give_up", bad_split=True),
    noted(named("nonsense"), "bad_problem"),
    named("stepless", steps=[]),
    named("right", steps=["So it is \\boxed{4}."], answer="4"),
    named("wrong", steps=["So it is \\boxed{5}."], answer="4"),
]
CASES = [
    ({"search": "éTÉ"}, "plain"),
    ({"search": "\\frac{1}{2} 50%"}, "plain"),
    ({"search": "%"}, "plain"),
    ({"search": "_"}, ""),
    ({"search": "text"}, ""),
    ({"search": 'world "to the world" hello'}, "steps"),
    ({"search": '"world the"'}, ""),
    ({"search": "plain"}, "plain"),
    ({"status": "unlabelled"}, "plain steps right wrong"),
    ({"status": "begun"}, "miscut"),
    ({"status": "labelled"}, "disputed agreed outvoted tied flagged nonsense"),
    ({"status": "bad_split"}, "miscut"),
    ({"status": "bad_problem"}, "nonsense"),
    ({"status": "empty"}, "stepless"),
    ({"outcome": "wrong"}, "wrong"),
    ({"rating": "incorrect"}, "disputed agreed"),
    ({"rating": "sound"}, "outvoted flagged"),
    ({"rating": "neutral"}, "agreed"),
    ({"rating": "flagged"}, "flagged"),
    ({"annotator": "ann-2"}, "outvoted tied"),
    ({"source": "machine-1"}, "disputed agreed"),
    ({"source": "assisted"}, ""),
    ({"disagrees": "true"}, "disputed"),
    ({"split": "test", "search": "hello"}, "steps"),
    ({"meta": "model.size=7"}, "plain"),
    ({"meta": "ok=true"}, "disputed"),
    ({"meta": ["tags=b", "tags"]}, "steps"),
    ({"meta": ["tags=b", "ok"]}, ""),
]


def ids(found):
    return " ".join(each["id"] for each in found)


def test_each_filter_finds_the_same_traces_in_the_browser_and_the_export(
    researcher, work, monkeypatch
):
    monkeypatch.setattr(search, "WINDOW", 5)
    researcher.upload(CORPUS)
    work()

    for filters, expected in CASES:
        assert ids(researcher.find(**filters)) == expected, filters
        page = researcher.browser.get("/projects/maths/traces/", filters)
        assert " ".join(row.id for row, _ in page.context["rows"]) == expected, filters
        assert ids(researcher.export("traces", page.context["where"])) == expected, filters


def test_pages_and_slow_searches_go_on_with_no_gap_or_repeat(researcher, monkeypatch):
    researcher.upload(numbered(30))
    monkeypatch.setattr(search, "WINDOW", 7)
    monkeypatch.setattr(browser, "PAGE_SIZE", 4)
    everything = [f"Problem {n}" for n in range(1, 31)]

    assert [each["problem"] for each in researcher.find()] == everything

    monkeypatch.setattr(browser, "_SEARCH_SECONDS", 0)
    monkeypatch.setattr(browser, "_COUNT_SECONDS", 0)
    assert "has not reached its end" in researcher.page("traces/?search=29").text
    assert [each["problem"] for each in researcher.find(search="29")] == ["Problem 29"]
    assert researcher.page("traces/count/?search=problem").text == "At least 7 traces"


def test_a_list_reads_no_steps_and_takes_the_same_queries_for_any_length(researcher):
    researcher.upload([rated([1, -1], record=each) for each in numbered(60)])

    with CaptureQueriesContext(connection) as queries:
        researcher.page("traces/?status=labelled")

    assert len(queries) < 20
    assert not any("tracetext" in each["sql"] for each in queries)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"status": "done"}, "status: Unknown value 'done'"),
        ({"annotator": "nobody"}, "No one called “nobody”"),
        ({"source": "judge"}, "no source called “judge”"),
        ({"search": "a\x00"}, "search"),
        ({"after": "9" * 30}, "after"),
    ],
)
def test_a_wrong_filter_names_its_fault(researcher, query, cause):
    reply = researcher.get("traces/", **query)

    assert (reply.status_code, cause in reply.json()["detail"]) == (400, True)


def test_a_traces_page_holds_its_whole_history(researcher, annotator, colleague, trace):
    colleague.act(colleague.next(), "skip")
    annotator.act(annotator.label([1, -1], comment="First go."), "revise", ratings=[-1])
    researcher.upload([suggested([1, 1, -1])])

    page = researcher.page(f"traces/{trace.digest}/").text
    record = researcher.get(f"traces/{trace.digest}/").json()

    for told in ("superseded", "First go.", "skipped it", "machine-1", "policy-7b", "API upload"):
        assert told in page
    assert record == researcher.export("traces")[0]
    assert researcher.page(f"traces/{'0' * 32}/").status_code == 404


def test_an_archived_trace_leaves_the_queue_and_data_sets_until_it_is_restored(admin, annotator):
    admin.upload([rated([-1]), *numbered(2)])
    held = annotator.next()

    reply = admin.post("traces/actions/", action="archive", where={})
    admin.configure(overlap=2)

    assert reply.json() == {"traces": 3}
    assert annotator.submit(held, [-1]).status_code == 201
    assert annotator.next() is None
    assert (admin.export("stepwise"), admin.export("prm800k"), admin.find()) == ([], [], [])
    assert admin.summary()["traces"] == 0
    copy = admin.in_new_project("copy")
    copy.upload(admin.export_text("traces"))
    assert len(copy.find(status="archived")) == 3

    admin.post("traces/actions/", action="restore", where={"search": "Problem 2"})

    assert annotator.ask().json()["trace"]["problem"] == "Problem 2"


def test_the_page_acts_on_the_ticked_traces_or_on_all_that_match(researcher, annotator, work):
    researcher.upload([*numbered(12), SLIP])
    slip = researcher.find(search="slip-1")[0]["trace_id"]

    researcher.send_form("traces/actions/", action="queue_first", trace=slip)
    chosen = researcher.send_form("traces/actions/?search=15+×", action="prelabel", all="on")
    researcher.browser.post(f"{chosen.url}&method=arithmetic", {"start": ""})
    work()

    assert annotator.ask().json()["trace"]["id"] == slip
    assert [job["total"] for job in researcher.jobs() if job["kind"] == "prelabel"] == [1]
    assert researcher.send_form("traces/actions/", action="archive").status_code == 400
    assert researcher.summary()["traces"] == 13


@pytest.mark.parametrize("page", ["", "traces/?annotator=ann-1"])
def test_one_annotators_work_is_not_walked_again_for_each_trace(researcher, page):
    if connection.vendor != "sqlite":
        pytest.skip("only SQLite plans without statistics")
    researcher.upload([rated([-1], record=each) for each in numbered(400)])
    thousands_of_instructions = []

    connection.connection.set_progress_handler(lambda: thousands_of_instructions.append(1), 1000)
    researcher.page(page)
    connection.connection.set_progress_handler(None, 0)

    assert len(thousands_of_instructions) < 150
