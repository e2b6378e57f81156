"""What a trial made of its traces, beside what people made of them."""

from typing import NamedTuple

import msgspec

from annotate.corpus.loading import Corpus
from annotate.formats.records import Rating
from annotate.machine.prelabelling import TRIAL, Task
from annotate.machine.recipes import Recipe
from annotate.machine.tally import Tally
from annotate.models import Job, Project
from inference.labellers.protocol import ABSTENTIONS, Finding


class TriedStep(NamedTuple):
    text: str
    suggested: Rating | None
    note: str | None
    labelled: Rating | None


class TriedTrace(NamedTuple):
    problem: str
    steps: list[TriedStep]
    finding: Finding
    abstention: str


def recipe_tried(project: Project, job_id: str) -> Recipe | None:
    is_id = job_id.isascii() and job_id.isdigit() and len(job_id) < 19
    job = project.jobs.filter(kind=TRIAL, pk=job_id).first() if is_id else None
    return msgspec.convert(job.arguments, Task).recipe if job else None


def tried_traces(job: Job) -> list[TriedTrace]:
    findings = {int(pk): each for pk, each in msgspec.convert(job.result, Tally).findings.items()}
    tried = []
    for pk, trace in Corpus(job.project).some_traces(findings).items() if job.project else ():
        finding, steps = findings[pk], trace.steps or []
        nothing = [None] * len(steps)
        rows = map(
            TriedStep,
            [step.text for step in steps],
            finding.ratings or nothing,
            finding.evidence.notes or nothing,
            trace.label.ratings if trace.label else nothing,
        )
        reason = ABSTENTIONS.get(finding.abstention, "")
        tried.append(TriedTrace(trace.problem, list(rows), finding, reason))
    return tried
