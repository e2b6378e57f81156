"""A run's configuration: a labeller, its settings and a model. Equal ones share one run."""

import hashlib
from collections.abc import Mapping
from itertools import chain, count
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from annotate.db import write_transaction
from annotate.errors import InvalidError
from annotate.formats.json_values import convert
from annotate.models import Job, ModelServer, Project, SuggestionRun
from annotate.prelabels import site
from annotate.projects.settings import guidelines_of
from inference.backends.protocol import ModelSpec
from inference.labellers.protocol import Labeller
from inference.labellers.registry import LABELLERS


class RunConfig(Struct):
    method: str
    settings: dict[str, Any]
    spec: ModelSpec | None = None
    server_id: int | None = None

    @property
    def labeller(self) -> Labeller:
        return LABELLERS[self.method]

    @property
    def typed_settings(self) -> Struct:
        return convert(self.settings, self.labeller.settings)

    @property
    def model(self) -> str:
        return self.spec.model if self.spec else ""

    @property
    def extra_body(self) -> dict[str, Any] | None:
        return (self.spec and self.spec.extra_body) or None

    def current_spec(self) -> ModelSpec | None:
        return self.spec and current_spec(self.spec, self.server_id)


def current_spec(spec: ModelSpec, server_id: int | None) -> ModelSpec:
    """An admin may have mended the server's address or key since. The model stays."""
    if server_id is None:
        return spec
    server = ModelServer.objects.filter(pk=server_id).first()
    if server is None:
        raise InvalidError("Its model server has been removed. Start a new run.")
    return replace(
        server.spec,
        model=spec.model,
        extra_body=server.extra_body | spec.run_extra_body,
        run_extra_body=spec.run_extra_body,
    )


def server_key(spec: ModelSpec, server_id: int | None) -> str:
    """Models that a worker loads have none. They share its GPU, so their jobs all take turns."""
    if spec.kind != "server":
        return ""
    return str(server_id or hashlib.blake2b(spec.url.encode(), digest_size=16).hexdigest())


def use_model(job: Job, spec: ModelSpec, server_id: int | None) -> None:
    """Set up a new job that spends tokens. Resuming follows a change of the server's own model."""
    job.queue, job.proof = Job.Queue.PRELABEL, Job.Proof.DUE
    job.server_key = server_key(spec, server_id)
    if server := ModelServer.objects.filter(pk=server_id or 0).first():
        job.arguments["server_model"] = server.model


def build_config(
    project: Project | None,
    method: str,
    settings: Mapping[str, Any],
    model: ModelServer | ModelSpec | None,
) -> RunConfig:
    """Check the choices, and fill in the defaults and what the project supplies."""
    if method not in LABELLERS:
        raise InvalidError(f"“{method}” is not a method. Choose from {', '.join(LABELLERS)}.")
    labeller = LABELLERS[method]
    names = labeller.settings.__struct_fields__
    if unknown := [name for name in settings if name not in names]:
        known = ", ".join(names) or "none"
        raise InvalidError(f"“{unknown[0]}” is not a setting of {method}. Its settings: {known}.")
    if labeller.needs_model and model is None:
        raise InvalidError(f"{labeller.title} needs a model. Choose a model server.")
    if labeller.runs_code:
        site.require_running_code()
    values = (_project_settings(project, labeller, settings) if project else {}) | dict(settings)
    config = RunConfig(method, msgspec.to_builtins(convert(values, labeller.settings)))
    if labeller.takes_model and isinstance(model, ModelServer):
        config.spec, config.server_id = model.spec, model.pk
    elif labeller.takes_model and isinstance(model, ModelSpec):
        config.spec = model
    return config


def default_settings(project: Project, method: str) -> Struct:
    labeller = LABELLERS[method]
    return convert(_project_settings(project, labeller, {}), labeller.settings)


def existing_run(project: Project, config: RunConfig) -> SuggestionRun | None:
    alike = project.suggestion_runs.filter(method=config.method, model=config.model)
    wanted = (config.settings, config.extra_body)
    return next((run for run in alike if (run.settings, run.extra_body) == wanted), None)


def get_or_create_run(project: Project, config: RunConfig) -> SuggestionRun:
    """The same configuration is the same run, wherever its model is served."""
    with write_transaction():
        project.lock()
        return existing_run(project, config) or project.suggestion_runs.create(
            name=free_name(project, config.method, config.model),
            method=config.method,
            kind=config.labeller.score_kind,
            model=config.model,
            settings=config.settings,
            extra_body=config.extra_body,
        )


def free_name(project: Project, method: str, model: str) -> str:
    taken = set(project.suggestion_runs.values_list("name", flat=True))
    model = PurePath(model).name[:150]
    first = f"{method}:{model}" if model else method
    later = (f"{first}{'-' if model else ':'}{number}" for number in count(2))
    return next(name for name in chain([first], later) if name not in taken)


def _project_settings(
    project: Project, labeller: Labeller, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The project fills in any setting with one of these names, or that names a source."""
    supplied = {"guidelines": guidelines_of(project), "prompt": project.judge_prompt}
    supplied["checklist"] = project.checklist
    for method in labeller.builds_on:
        runs, name = project.suggestion_runs.order_by("pk"), given.get(method)
        run = (runs.filter(name=str(name)) if name else runs.filter(method=method)).last()
        run = run or (None if name else runs.filter(name=method).first())
        if run is None:
            raise InvalidError(
                f"This project has no source called “{name}”."
                if name
                else f"{labeller.title} builds on suggestions by {method}. Run {method} first, "
                f"or name another source in the setting {method}."
            )
        supplied[method] = run.name
    names = labeller.settings.__struct_fields__
    return {name: value for name, value in supplied.items() if value and name in names}
