"""Check what a site holds against what it told people, with none of the product's own rules.

Exports say most of it. Only the queue and an audit's sample, which no route shows, are read in SQL.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from tests.support.harness.crowd import Crowd
from tests.support.harness.deployment import Deployment
from tests.support.harness.workload import number_of, true_ratings

MAX_ERROR = 0.3
_SOURCES = {"careful", "hasty"}
# One more label moves an estimate a little, and the site need not follow each.
_MOST_DRIFT = 0.1

_IS_LABELLED = "EXISTS (SELECT 1 FROM annotate_annotation a WHERE a.trace_id = e.trace_id)"
_AUDIT = f"""
    SELECT COUNT(*) FILTER (WHERE is_sampled AND {_IS_LABELLED}),
      COUNT(*) FILTER (WHERE is_sampled AND NOT {_IS_LABELLED}),
      COUNT(*) FILTER (WHERE NOT is_sampled AND NOT is_accepted AND NOT {_IS_LABELLED}
        AND confidence >= {{least}})
    FROM annotate_poolentry e WHERE acceptance_id = {{id}}
"""
_QUEUE = """
    SELECT t.digest, t.annotations_needed, t.rank, CASE
        WHEN p.target_error > 0 THEN -w.risk WHEN p."order" = 'sequential' THEN t.id
        WHEN p."order" = 'errors' THEN -w.errors WHEN p."order" = 'uncertain' THEN -w.uncertain
        ELSE -w.auto END
    FROM annotate_trace t JOIN annotate_project p ON p.id = t.project_id
    LEFT JOIN annotate_tracepriority w ON w.trace_id = t.id WHERE p.slug = '{}'
"""
# The head of the queue, and the rest. Outside these ranges are traces that are begun or blind.
_RANKS = ((0, 2.0**-50), (2.0**-50, 1e15))


def records_in(export: bytes) -> list[Any]:
    return [json.loads(line) for line in export.splitlines()]


def faults_of_acceptance(running: Deployment, report: Any, exported: list[Any]) -> Iterator[str]:
    """`report` was read after the export. An acceptance is whole, or there is no sign of it."""
    labels = [(each["problem"], each["accepted"]) for each in exported if "accepted" in each]
    let_through = report["let_through"] if report and report["state"] == "done" else 0
    if len(labels) != let_through:
        yield f"An export holds {len(labels):,} accepted labels, but the report is {report}."
    if not (labels and let_through):
        return
    name = f"Acceptance {report['id']}"
    if any(each["frozen_at"] != report["frozen_at"] for _, each in labels):
        yield f"{name} is exported with another's labels."
    least = min(each["confidence"] for _, each in labels)
    [(labelled, unlabelled, left_out)] = running.rows(_AUDIT.format(least=least, **report))
    if unlabelled or labelled < (1 if report["target_mode"] else report["audit"]):
        yield f"{name} rests on {labelled} labelled traces, and on {unlabelled} that are not."
    if left_out:
        yield f"{name} leaves out {left_out:,} traces that are as sure as those it took."
    wrong = sum(each["ratings"].count(1) != true_ratings(text).count(1) for text, each in labels)
    if wrong > MAX_ERROR * report["pool"]:
        yield f"{name} has {wrong:,} wrong labels in a pool of {report['pool']:,}."


def faults_of_labels(crowd: Crowd, exported: list[Any], overlap: int) -> Iterator[str]:
    kept = Counter(
        (record["trace_id"], each["comment"])
        for record in exported
        for each in record["annotations"]
        if "comment" in each
    )
    told = Counter((each.trace_id, each.mark) for each in crowd.rounds)
    if kept != told:
        lost, extra = (told - kept).total(), (kept - told).total()
        yield f"{lost} acknowledged annotations are gone, and {extra} are there that were not made."
    if crowd.most_on_one_trace() > overlap:
        yield "A trace was handed out past its overlap."
    if "500" in crowd.errors:
        yield "A request failed with no cause given."


def faults_of_imports(crowd: Crowd, exported: list[Any], kept: Collection[int]) -> Iterator[str]:
    """Of an undone import, only the bare traces that people have worked on may stay."""
    held = Counter(number_of(each["problem"]) for each in exported)
    if wrong := [number for number in kept if held[number] != 1]:
        yield f"{len(wrong):,} imported traces are not there exactly once, such as {wrong[0]}."
    worked_on, bare, left_over = set(crowd.handed_out()), 0, 0
    for record in exported:
        sources = {each["source"] for each in record["suggestions"]}
        if number_of(record["problem"]) in kept:
            bare += not sources >= _SOURCES
        else:
            has_its_labels = any("comment" not in each for each in record["annotations"])
            left_over += record["trace_id"] not in worked_on or has_its_labels or bool(sources)
    if bare:
        yield f"{bare:,} imported traces lack their suggestions."
    if left_over:
        yield f"Undone imports have left {left_over:,} traces, or their labels or suggestions."


def faults_of_queue(
    running: Deployment, slug: str, exported: list[Any], overlap: int
) -> Iterator[str]:
    def needed(record: Any) -> int:
        people = len({each["annotator"] for each in record["annotations"]})
        return 0 if "accepted" in record and not people else max(0, overlap - people)

    rows = running.rows(_QUEUE.format(slug))
    expected = {each["trace_id"]: needed(each) for each in exported}
    if wrong := {(digest, count) for digest, count, *_ in rows} ^ expected.items():
        yield f"The queue of {slug} is wrong about how many people {len(dict(wrong))} traces need."
    for low, high in _RANKS:
        ranked = sorted(row[2:] for row in rows if row[1] == overlap and low < row[2] < high)
        keys = [float("inf") if key is None else key for _, key in ranked]
        if wrong_turns := sum(one > other + 1e-6 for one, other in pairwise(keys)):
            yield f"The queue of {slug} is out of order in {wrong_turns:,} places."


def faults_of_estimates(exported: list[Any], refitted: list[Any]) -> Iterator[str]:
    """Compare what the site kept current by itself with what a refit from scratch gives."""

    def estimates(records: list[Any]) -> dict[str, list[float] | None]:
        return {
            record["trace_id"]: each.get("scores")
            for record in records
            for each in record["suggestions"]
            if each["source"] == "combined"
        }

    kept, fresh = estimates(exported), estimates(refitted)
    if not (fresh and all(fresh.values())):
        yield "The combined estimate is not calibrated."
    elif kept.keys() != fresh.keys() or not all(kept.values()):
        calibrated = sum(map(bool, kept.values()))
        yield f"{calibrated:,} traces have a calibrated estimate, and {len(fresh):,} should."
    else:
        pairs = (pair for pk in fresh for pair in zip(kept[pk] or (), fresh[pk] or (), strict=True))
        if (drift := max(abs(one - other) for one, other in pairs)) > _MOST_DRIFT:
            yield f"An estimate is out of date by {drift:.2f}."
