"""The training job: take a snapshot, make a version, and put it into use unless it is worse."""

import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec
from django.db.models import Max
from django.utils import timezone

from annotate import audit_log, storage
from annotate.db import write_transaction
from annotate.errors import InvalidError, UserError
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import Batch, Job, ModelVersion, Project
from annotate.reward_models import best_of_n, model_files, registry, train_requests, training_data
from annotate.reward_models.progress import JobProgress, TrainResult
from annotate.reward_models.stored_features import reader_for
from annotate.reward_models.train_requests import NothingNewError, Origin, TrainRequest
from inference.errors import ModelError, UnavailableError
from inference.reward.loader import MANIFEST_FILE, ModelSource, load
from inference.reward.protocol import Scores
from training import metrics, run
from training.data import DataSplits, TrainedOn
from training.task import Progress

Check = ModelVersion.Check


def work(runner: JobRunner, whole: Batch) -> None:
    request = msgspec.convert(runner.job.arguments, TrainRequest)
    warning = "" if request.origin else run.missing_gpu_warning(request.settings.preset)
    if request.origin is None:
        request.settings = replace(
            request.settings, preset=request.settings.preset or run.default_preset()
        )
    try:
        _make_version(runner, whole, request, warning)
    except OSError as error:
        raise InvalidError(f"A file could not be read or written: {error}") from None


def _make_version(runner: JobRunner, whole: Batch, request: TrainRequest, warning: str) -> None:
    on_progress = JobProgress(runner, warning)
    on_progress(Progress("Reading the labels"))
    began = timezone.now()
    try:
        version, data = _begin(runner.job, request)
    except (NothingNewError, InvalidError) as error:
        # An automatic run with nothing to do is not a failure.
        if not (request.is_automatic or isinstance(error, NothingNewError)):
            raise
        with runner.committing() as job:
            instead = _replace_outdated(job, error, began) if request.origin is None else ""
            _end(job, TrainResult(f"{error}{instead}"))
            runner.finish(whole)
        return
    on_progress.follow(version)
    if request.origin:
        data = _unseen_by(request.origin, data)
        _measure_pretrained(version, request.origin, data, on_progress)
    else:
        _train(version, request, data, on_progress)
    model_files.publish(version, lambda name: on_progress(Progress(f"Storing {name}")))
    project = Project.objects.get(pk=version.project_id)
    current = project.model_in_use
    version.check_result, version.verdict = _check(version, current, data, on_progress)
    with runner.committing() as job:
        if job.state == Job.State.ACTIVE:
            result = _register(project, version, current, on_progress)
            result.message = f"{result.message} {warning}".strip()
            _end(job, result)
            runner.finish(whole)
    if version.finished_at:
        _tidy_after(version, request)
        best_of_n.follow(version)


def _replace_outdated(job: Job, error: UserError, began: datetime) -> str:
    """No new version came. An outdated one gives way to one with today's labels, or to none."""
    project = Project.objects.get(jobs=job)
    project.lock()
    same = error.same if isinstance(error, NothingNewError) else None
    if same:
        project.versions.filter(pk=same.pk).update(labels_read_at=began)
    in_use = project.model_in_use
    if in_use is None or in_use == same or not in_use.outdated_since():
        return ""
    if same is None:
        registry.stop_using(project)
        return f" {in_use.name} learnt from labels that are out of use, so no model is in use."
    if same.check_result == Check.COMPARISON:
        return ""
    registry.promote(project, same)
    return f" It takes the place of {in_use.name}, which learnt from labels that are out of use."


def _tidy_after(version: ModelVersion, request: TrainRequest) -> None:
    """A run that was cut off keeps its checkpoint until one with the same settings has finished."""
    with suppress(storage.StorageError):  # the job is done, and the next one tidies too
        for each in version.project.versions.filter(finished_at=None, number__lt=version.number):
            if each.settings in (None, asdict(request.settings)):
                _discard(each)
    model_files.keep_in_cache(version)


def _begin(job: Job, request: TrainRequest) -> tuple[ModelVersion, DataSplits]:
    """A job that was cut off goes on with its own snapshot, and so from its checkpoint."""
    project = Project.objects.get(jobs=job)
    own = project.versions.filter(job=job).first()
    if own and storage.models().exists(model_files.snapshot_of(own)):
        with storage.models().open(model_files.snapshot_of(own)) as file:
            return own, training_data.load_snapshot(project, file)
    began, snapshot = timezone.now(), training_data.take_snapshot(project, request.settings)
    fingerprint = train_requests.check_worthwhile(project, request, snapshot)
    unfinished = project.versions.filter(finished_at=None)
    with write_transaction():
        lifecycle.lock(job)
        project.lock()
        version = unfinished.filter(fingerprint=fingerprint).first() or ModelVersion(
            project=project,
            number=(project.versions.aggregate(last=Max("number"))["last"] or 0) + 1,
            fingerprint=fingerprint,
            last_annotation_id=snapshot.last_annotation_id,
            steps_labelled=snapshot.steps_labelled,
            settings=None if request.origin else asdict(request.settings),
            origin=msgspec.to_builtins(request.origin),
        )
        version.job, version.labels_read_at = job, began
        version.save()
        verb = "Add" if request.origin else "Train"
        Job.objects.filter(pk=job.pk).update(title=f"{verb} model {version.name}")
    snapshot.save(model_files.snapshot_of(version))
    return version, snapshot.data


def _train(
    version: ModelVersion, request: TrainRequest, data: DataSplits, on_progress: JobProgress
) -> None:
    folder, cache = model_files.folder_of(version), model_files.states_cache()
    manifest = run.finished_in(folder) or run.train(
        data, request.settings, folder, on_progress, cache, partial(reader_for, version)
    )
    version.settings, version.raw_report = manifest.settings, manifest.report
    version.threshold = manifest.threshold


def _measure_pretrained(
    version: ModelVersion, origin: Origin, data: DataSplits, on_progress: JobProgress
) -> None:
    on_progress(Progress("Loading and checking the model"))
    try:
        model = load(
            ModelSource(**msgspec.structs.asdict(origin), cache=model_files.states_cache())
        )
    except ModelError:
        _discard(version)
        raise
    version.threshold, report = run.assess(model, data, on_progress)
    version.raw_report = asdict(report)
    if not origin.url and Path(origin.name, MANIFEST_FILE).is_file():
        shutil.copytree(origin.name, model_files.folder_of(version), dirs_exist_ok=True)


def _unseen_by(origin: Origin, data: DataSplits) -> DataSplits:
    seen = TrainedOn(Path(origin.name))
    held_out = (
        [each for each in part if each not in seen] for part in (data.validation, data.test)
    )
    return DataSplits(data.train, *held_out)


def _discard(version: ModelVersion) -> None:
    model_files.remove(version)
    with write_transaction():
        version.delete()


def _check(
    version: ModelVersion, current: ModelVersion | None, data: DataSplits, on_progress: JobProgress
) -> tuple[str, str]:
    if version.settings and not version.settings["alpha"]:
        return Check.COMPARISON, "An outcome model is for comparing, so it did not go into use."
    if reason := metrics.why_too_few_to_compare(data.validation):
        return Check.UNCHECKED, reason
    if current is None:
        return Check.PASSED, "No other model was in use to compare it with."
    if current.outdated_since():
        return Check.PASSED, f"It replaces {current.name}, which learnt from labels now out of use."
    stage = f"Comparing with {current.name}"

    def scores_by(model: ModelVersion) -> list[Scores]:
        scorer = model_files.load_model(model, features=reader_for(version)).scorer
        return run.score_all(scorer, data.validation, on_progress, stage)

    try:
        old = scores_by(current)
    except UnavailableError:
        raise
    except (ModelError, UserError) as error:
        return Check.UNCHECKED, f"It could not be compared with {current.name}. {error}"
    gain = metrics.auroc_gain(data.validation, scores_by(version), old)
    if gain is None:
        return Check.UNCHECKED, f"It and {current.name} could read too few of the same steps."
    change = f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"
    if metrics.is_worse(gain):
        return (
            Check.WORSE,
            f"It is worse than {current.name}: validation AUROC changes by {change}.",
        )
    return Check.PASSED, f"Against {current.name}, validation AUROC changes by {change}."


def _register(
    project: Project, version: ModelVersion, current: ModelVersion | None, on_progress: JobProgress
) -> TrainResult:
    project.lock()
    is_promoted = version.check_result in (Check.PASSED, Check.UNCHECKED)
    if is_promoted and project.model_in_use != current:
        is_promoted = False
        version.verdict += " An admin changed the model in use meanwhile, and that choice stands."
    version.finished_at, version.losses = timezone.now(), on_progress.losses
    version.save()
    action = "added" if version.origin else "trained"
    audit_log.record(
        project,
        "models",
        action,
        f"{action.capitalize()} model {version.name}.",
        job=version.job_id,
        check=version.check_result,
        verdict=version.verdict,
        steps_labelled=version.steps_labelled,
        fingerprint=version.fingerprint,
    )
    if is_promoted:
        registry.promote(project, version)
    state = "is in use" if is_promoted else "is not in use"
    unchecked = ", unchecked" if version.check_result == Check.UNCHECKED else ""
    message = f"{version.name} {state}{unchecked}. {version.verdict}"
    return TrainResult(message, version.number, is_promoted)


def _end(job: Job, result: TrainResult) -> None:
    job.result = msgspec.to_builtins(result)
    Job.objects.filter(pk=job.pk).update(unit="")
