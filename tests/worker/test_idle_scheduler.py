"""The scheduler runs its tasks when there may be something to do, and seldom otherwise."""

from types import SimpleNamespace

import pytest
from django.utils import timezone

from annotate import tasks
from annotate.jobs import lifecycle, unlisted
from annotate.models import Job, Statistics
from annotate.worker import scheduler


@pytest.fixture
def idle(trace, monkeypatch):
    """A scheduler that has had nothing to do for ten seconds. `runs_in` counts runs of `task`."""
    state = SimpleNamespace(now=100.0, runs=0, task=lambda: None)
    clock = SimpleNamespace(monotonic=lambda: state.now, process_time=lambda: 0)

    def run():
        state.runs += 1
        state.task()

    def runs_in(seconds):
        state.runs = 0
        for _ in range(round(2 * seconds)):
            state.now += 0.5
            ticking.tick()
        return state.runs

    monkeypatch.setattr(scheduler, "time", clock)
    monkeypatch.setattr(tasks, "run_periodic_tasks", run)
    ticking, state.runs_in = scheduler.Scheduler(), runs_in
    runs_in(10)
    return state


def test_an_idle_tick_is_one_query_and_the_tasks_run_once_a_minute(idle, django_assert_num_queries):
    with django_assert_num_queries(20):
        assert idle.runs_in(10) == 0

    assert idle.runs_in(120) == 2


def test_a_label_or_a_change_of_settings_is_followed_at_once_and_once_more(
    idle, annotator, steplabel
):
    annotator.label([-1])
    assert (idle.runs_in(0.5), idle.runs_in(10)) == (1, 1)

    steplabel("project", annotator.project.slug, "--set", "overlap=2")
    assert (idle.runs_in(0.5), idle.runs_in(10)) == (1, 1)


def test_the_tasks_keep_running_while_a_job_is_active(idle):
    lifecycle.add(Job(kind="any", title="Any", is_foreground=True))

    assert idle.runs_in(10) == 20


def test_the_tasks_run_again_when_a_jobs_rest_ends(idle, annotator):
    ended = Job.objects.create(kind="any", title="Any", state="done", ended_at=timezone.now())
    Statistics.objects.update_or_create(project=annotator.project, defaults={"job": ended})
    idle.task = lambda: unlisted.start_if_due(
        Statistics, annotator.project.pk, "any", "Any", rest_after=lambda _: 20
    )
    idle.runs_in(5)

    assert (idle.runs_in(10), idle.runs_in(10)) == (0, 1)
