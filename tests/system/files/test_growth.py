"""Memory does not grow with the size of a field, nor work faster than a problem's samples."""

import asyncio
import sys
import tracemalloc
from contextlib import contextmanager

import pytest
from django.db import connection

from annotate.exports.context import ExportOptions
from annotate.exports.registry import AllExportOptions, Export
from annotate.formats.native_format import trace_from
from annotate.formats.protocol import ReadContext
from annotate.imports import importer
from annotate.reward_models import training_data
from annotate.reward_models.evaluation import _labelled_traces
from annotate.traces import load
from inference.labellers.protocol import Resources
from inference.labellers.registry import LABELLERS
from tests.support.records import attempts, rated
from training.config import TrainingSettings

LOGPROBS = [{"token": "the", "logprob": -0.5}] * 150


def large(count):
    """Records of one problem, each with 5 kB in `meta`."""
    paths = (f"s{n} {41 + n % 2}" for n in range(count))
    more = {"logprobs": LOGPROBS, "split": "train"}
    return [rated([1, -1], record=each) | more for each in attempts(*paths)]


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.django_db(transaction=True)
def test_no_reader_holds_the_large_fields_of_many_records(project, steplabel, write, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_CHARACTERS", 30_000)
    monkeypatch.setattr(load, "PAGE_CHARACTERS", 30_000)
    path, on = write(large(100)), ("--project", project.slug)
    readers = {
        "import": lambda: steplabel("import", path, *on),
        **{
            name: lambda name=name: Export(project, name, ExportOptions()).count()
            for name in ("traces", "prm800k", "step-dpo")
        },
        "a filter": lambda: Export(project, "csv", ExportOptions(meta=["logprobs"])).count(),
        **{
            name: lambda name=name: steplabel("prelabel", "--method", name, *on)
            for name in ("arithmetic", "tree")
        },
        "training": lambda: training_data.take_snapshot(project, TrainingSettings()),
    }
    # Modules that load on first use would count too.
    steplabel("import", write(large(2), "few.jsonl"), *on)
    steplabel("prelabel", "--method", "tree", *on)

    peaks = {name: peak_megabytes(read) for name, read in readers.items()}

    assert project.suggestion_runs.get(name="tree").suggestions.count() == 100
    # Held at once, they take 4 MB.
    assert {name: peak for name, peak in peaks.items() if peak > 2.5} == {}


@contextmanager
def counting_calls():
    """Count calls of Python functions and resumptions of generators."""
    calls = [0]

    def count(frame, event, argument):
        calls[0] += event == "call"

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def samples(count):
    """A quarter are right, and the others share a first step."""
    return attempts(*(f"so x={n} {100 + n}" if n % 4 else f"x={n} 42" for n in range(count)))


@pytest.mark.parametrize(
    ("method", "answer"), [("tree", "42"), ("self-consistency", "42"), ("self-consistency", None)]
)
def test_a_labeller_makes_calls_in_proportion_to_a_problems_samples(method, answer):
    labeller, counts = LABELLERS[method], []

    async def label_all(examples):
        for each in examples:
            await labeller.label(each.trace, labeller.settings(), Resources(None, None, None))

    for size in (150, 600):
        records = [rated([1, -1], record=each) | {"answer": answer} for each in samples(size)]
        examples = _labelled_traces([trace_from(each, ReadContext()) for each in records], labeller)
        with counting_calls() as calls:
            asyncio.run(label_all(examples))
        counts.append(calls[0])

    assert counts[1] < 5 * counts[0]


@pytest.mark.once
def test_step_dpo_makes_calls_in_proportion_to_a_problems_samples(admin):
    counts = []
    for size in (100, 400):
        person = admin.in_new_project(f"p{size}")
        person.upload(samples(size))
        with counting_calls() as calls:
            assert Export(person.project, "step-dpo", AllExportOptions(min_trials=1)).count().rows
        counts.append(calls[0])

    assert counts[1] < 5 * counts[0]


def test_an_interleaved_import_reads_back_no_more_rows_than_a_grouped_one(admin, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 10)
    pairs = [(problem, sample) for problem in range(10) for sample in range(30)]

    def rows_read(slug, order):
        person, selects = admin.in_new_project(slug), []

        def count_rows(execute, sql, parameters, many, context):
            if sql.startswith(("SELECT", "WITH")) and "FOR " not in sql:
                execute(f"SELECT COUNT(*) FROM ({sql}) counted", parameters, many, context)
                selects.append(context["cursor"].fetchone()[0])
            return execute(sql, parameters, many, context)

        with connection.execute_wrapper(count_rows):
            person.upload([{"problem": f"{slug} {p}", "steps": [f"Way {s}"]} for p, s in order])
        return sum(selects)

    grouped = rows_read("grouped", pairs)

    # Each record also looks up its problem, and other splits of its text.
    assert rows_read("mixed", sorted(pairs, key=lambda each: each[1])) <= grouped + 2 * len(pairs)
