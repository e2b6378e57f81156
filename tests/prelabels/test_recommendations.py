import re

import pytest

from annotate.prelabels import automatic
from inference.tool_calls import Call, call_text
from tests.support.records import SLIP, golden, numbered

ALGEBRA = {"problem": "Solve 2x + 3 = 7.", "steps": ["2x + 3 = 7", "2x = 10", "x = 5"]}
AGENT_RUN = {
    "problem": "Book a flight.",
    "answer": "booked",
    "steps": [
        {"kind": "tool_call", "text": call_text("", [Call("book", {"note": "2 + 2 = 4"})])},
        {"kind": "observation", "text": "Error: no such flight"},
    ],
}
SAMPLES = [SLIP | {"id": n, "steps": [f"Try {n}: 15 × 24 = 360", "Answer: 360"]} for n in range(3)]


def recommended(person):
    return re.findall(r'class="name" href="\?method=([\w-]+)', person.page("prelabels/").text)


def own_sources(person):
    return {name: each for name, each in person.sources().items() if name != "combined"}


@pytest.mark.parametrize(
    ("records", "methods"),
    [
        ([], []),
        (numbered(3), ["judge"]),
        ([SLIP], ["judge", "rollouts", "arithmetic"]),
        ([ALGEBRA], ["judge", "logic"]),
        ([AGENT_RUN], ["judge", "tools"]),
        (SAMPLES, ["judge", "rollouts", "arithmetic", "self-consistency"]),
        ([*numbered(30), SLIP], ["judge"]),
    ],
)
def test_the_page_leads_with_the_methods_that_suit_the_traces(researcher, records, methods):
    if records:
        researcher.upload(records)

    assert recommended(researcher) == methods
    assert "?method=verify" in researcher.page("prelabels/").text


def test_the_cost_in_the_list_is_the_one_that_the_form_then_shows(researcher, server):
    researcher.upload(numbered(40))
    listed = re.search(r"About ([\d,]+) tokens", researcher.page("prelabels/").text)[1]

    estimate = researcher.order("judge", server=server, dry_run=True).json()

    assert int(listed.replace(",", "")) == pytest.approx(estimate["likely_tokens"], rel=0.05)


def test_the_free_checks_that_suit_run_by_themselves_after_each_import(researcher, work):
    researcher.configure(free_checks=True)
    researcher.upload([SLIP])
    work()
    assert {name: s["suggested"] for name, s in own_sources(researcher).items()} == {
        "arithmetic": 1
    }

    researcher.upload([SLIP | {"steps": ["15 × 4 = 70"]}, ALGEBRA, AGENT_RUN])
    work()

    found = {name: each["suggested"] for name, each in own_sources(researcher).items()}
    assert found == {"arithmetic": 2, "logic": 1, "tools": 1}


def test_no_one_is_asked_to_rerun_a_free_check_on_gold_that_it_cannot_rate(researcher, work):
    researcher.configure(free_checks=True)
    researcher.upload([*SAMPLES, *golden(1)])
    work()

    assert own_sources(researcher)["self-consistency"]["suggested"] == 3
    assert "are missing" not in researcher.page().text


def test_a_check_that_is_asked_for_is_not_done_while_the_sites_own_run_waits(researcher, work):
    researcher.configure(free_checks=True)
    researcher.upload([SLIP])
    automatic.follow_imports()

    job = researcher.order("arithmetic").json()

    assert (job["state"], job["total"]) == ("waiting", 1)
    work()
    assert {each["state"] for each in researcher.jobs()} == {"done"}
    assert own_sources(researcher)["arithmetic"]["suggested"] == 1


def test_a_free_check_that_was_stopped_or_hidden_stays_so(researcher, work):
    researcher.configure(free_checks=True)
    researcher.upload([SLIP, ALGEBRA])
    work()
    before = own_sources(researcher)
    researcher.send_form(f"prelabels/{before['arithmetic']['id']}/", action="stop")
    researcher.send_form(f"prelabels/{before['logic']['id']}/", action="hide")

    researcher.upload([SLIP | {"steps": ["15 × 4 = 70"]}, ALGEBRA | {"problem": "Find x."}])
    work()

    assert [each["suggested"] for each in own_sources(researcher).values()] == [1, 1]


def test_turning_the_free_checks_on_runs_them_on_the_traces_that_are_there(researcher, work):
    researcher.upload([SLIP])
    work()
    assert own_sources(researcher) == {}

    researcher.configure(free_checks=True)
    work()

    assert own_sources(researcher)["arithmetic"]["suggested"] == 1


def test_the_slow_check_does_not_start_by_itself_on_a_large_project(researcher, work, monkeypatch):
    monkeypatch.setattr(automatic, "_MOST_FOR_SLOW_CHECK", 1)
    researcher.configure(free_checks=True)
    researcher.upload([SLIP, ALGEBRA])
    work()

    assert list(own_sources(researcher)) == ["arithmetic"]
    assert "logic" in recommended(researcher)
