"""A project with one of everything, and requests to it that leave no mark."""

from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.utils import timezone

from annotate.accounts import members
from annotate.reward_models import model_files, registry
from tests.support.people import Person
from tests.support.records import SLIP, numbered
from training import metrics
from training.config import TrainingSettings
from training.report import Report


def fill(owner, word, version_number=1):
    """Fill the owner's project, with `word` in its texts. Return its ids, by routes' names."""
    project, source = owner.project, f"source-of-{owner.project.slug}"
    suggested = {"suggestions": [{"source": source, "scores": [0.9, 0.8, 0.7]}]}
    records = [SLIP, *numbered(12)]
    owner.upload([each | suggested | {"problem": f"{each['problem']} {word}"} for each in records])
    worker = Person.create(f"worker-in-{project.slug}", project, "annotator")
    worker.label([1, -1], comment=word)
    assignment = owner.next()
    first, *_, last = project.traces.order_by("pk")
    assert owner.mark_gold(last.digest, 1, explanation=word).status_code == 200
    where = {"trace": [project.traces.order_by("-pk")[1].digest]}
    sent = owner.post("batches/", people=[worker.user.username], where=where, name=word, note=word)
    job = owner.order("arithmetic").json()["id"]
    owner.job(job, "cancel")
    project.jobs.update(title=word)
    members.invite(owner.user, project, "annotator", word)
    path = default_storage.save("file", ContentFile(word.encode()))
    project.imports.update(rejects_path=path)
    snapshot = project.snapshots.create(
        name=f"snapshot-of-{project.slug}",
        format="csv",
        options={},
        path=path,
        size=len(word),
        sha256=sha256(word.encode()).hexdigest(),
    )
    acceptance = project.acceptances.create(
        source=source, max_error=0.1, audit_size=50, state="auditing"
    )
    return {
        "slug": project.slug,
        "acceptance_id": acceptance.pk,
        "annotation_id": project.annotations.earliest("pk").pk,
        "annotator": worker.user.username,
        "annotator_id": project.annotators.get(user=worker.user).pk,
        "assignment": assignment,
        "assignment_id": assignment,
        "batch_id": sent.json()["batch"],
        "event_id": project.events.latest("pk").pk,
        "import_id": project.imports.get().pk,
        "invitation_id": project.invitations.get().pk,
        "job_id": job,
        "name": snapshot.name,
        "number": a_version_in_use(project, version_number).number,
        "source": source,
        "source_id": project.suggestion_runs.get(name=source).pk,
        "ticket": owner.preview([SLIP | {"problem": word}]).split("/")[-2],
        "trace_id": first.digest,
        "trace_pk": first.pk,
        "user_id": worker.user.pk,
    }


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def content_of(reply):
    return b"".join(reply.streaming_content) if reply.streaming else reply.content


def a_version_in_use(project, number=1):
    nothing = metrics.measure([], [], 0.5)
    version = project.versions.create(
        number=number,
        last_annotation_id=0,
        steps_labelled=0,
        finished_at=timezone.now(),
        settings=asdict(TrainingSettings("quick")),
        raw_report=asdict(Report(nothing, nothing, None)),
    )
    model_files.folder_of(version).mkdir(parents=True, exist_ok=True)
    (model_files.folder_of(version) / "steplabel.json").touch()
    registry.promote(project, version)
    return version
