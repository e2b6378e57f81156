"""A project with a target error, simulated judges, and people who know the truth."""

from random import Random

import numpy as np

from annotate import tasks
from annotate.models import Job, SiteSettings
from tests.support import simulated_projects
from tests.support.simulated_projects import as_records, judge
from training import target as planning


def judges(rng, truth, hard, late):
    return {"a": judge(rng, truth, 0.1 * hard), "b": judge(rng, truth, 0.3 * hard)}


class Team:
    """A project, and a person who gives each trace its true label."""

    def __init__(self, researcher, annotator):
        self.researcher, self.annotator = researcher, annotator
        self.truth, self.stages = [], []

    def add(self, traces, sources=judges, seed=0):
        made = simulated_projects.project(sources, traces, seed)
        self.researcher.upload(as_records(made, len(self.truth)))
        self.truth += [each.ratings for each in made]
        self.tick()

    def tick(self):
        for _ in range(3):
            tasks.run_periodic_tasks()
            tasks.drain(Job.Queue.GENERAL, Job.Queue.RANKING)
        if [stage := self.stage] != self.stages[-1:]:
            self.stages.append(stage)

    @property
    def stage(self):
        return self.researcher.summary()["auto_label"]["stage"]

    def truth_of(self, problem):
        return self.truth[int(problem.split()[1])]

    def label(self, count, person=None):
        """Return what they were handed."""
        person, handed = person or self.annotator, []
        while len(handed) < count and (reply := person.ask()).status_code == 200:
            handed.append(given := reply.json())
            ratings = self.truth_of(given["trace"]["problem"])
            if given["mode"] == "first_error" and -1 in ratings:
                ratings = ratings[: ratings.index(-1) + 1]
            assert person.submit(given["assignment"], ratings).status_code == 201
        return handed

    def work_until(self, stage):
        while self.stage != stage:
            assert self.label(15), f"the queue is empty at the stage {self.stage}"
            self.tick()

    def accepted(self):
        rows = self.researcher.export("traces")
        return [row for row in rows if row["label"] and row["label"]["source"] == "machine"]

    def acceptances(self):
        return self.researcher.get("acceptances/").json()["acceptances"]


def team_with_target(researcher, annotator, monkeypatch):
    """Its draws are seeded and nothing rests between its runs, so each run takes the same steps."""
    rng, next_round = np.random.default_rng(0), planning.next_round
    monkeypatch.setattr(
        planning, "next_round", lambda *given: next_round(*given[:3], rng, *given[4:])
    )
    monkeypatch.setattr("annotate.queue.queries.random", Random(0))
    SiteSettings.objects.update_or_create(pk=1, defaults={"draw_key": "00" * 32})
    monkeypatch.setattr("annotate.acceptance.schedule._REST", 0)
    monkeypatch.setattr("annotate.combined.refit._REST", 0)
    monkeypatch.setattr("annotate.jobs.runner.Throttle.delay", lambda *_: 0)
    researcher.configure(mode="every_step", target_error=0.15, auto_retrain=False)
    return Team(researcher, annotator)
