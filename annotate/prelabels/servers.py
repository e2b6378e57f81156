"""The model servers that site admins add, and the test of what one can do."""

import re
from collections.abc import Mapping
from typing import Any

import django_stubs_ext
import msgspec
from django import forms
from django.db.models import Q, QuerySet
from django.forms.fields import InvalidJSONInput

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import InvalidError, NotFoundError
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner, run_cancellable
from annotate.models import AutomaticRun, Batch, Job, ModelServer, Project, Snapshot, User
from annotate.prelabels.config import server_key
from annotate.words import SLUG_ADVICE
from inference.backends import registry
from inference.backends.protocol import ModelSpec
from inference.errors import ModelError

django_stubs_ext.monkeypatch()  # lets forms take type arguments

KIND = "connection"


class _JsonObjectField(forms.JSONField):
    widget = forms.Textarea({"rows": 2, "spellcheck": "false"})

    def to_python(self, value: Any) -> Any:
        try:
            parsed = super().to_python(value)
        except (forms.ValidationError, ValueError, RecursionError):
            parsed = value
        if parsed is not None and not isinstance(parsed, dict):
            raise forms.ValidationError(registry.EXTRA_BODY_ADVICE)
        return parsed or {}

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")  # shown again as it was typed

    def prepare_value(self, value: Any) -> Any:
        return super().prepare_value(value) if value else ""


class ServerForm(forms.ModelForm[ModelServer]):
    class Meta:
        model = ModelServer
        fields = [
            "name",
            "kind",
            "model",
            "url",
            "key_variable",
            "concurrency",
            "trust_remote_code",
            "extra_body",
        ]
        field_classes = {"extra_body": _JsonObjectField}
        error_messages = {"name": {"invalid": SLUG_ADVICE}}
        labels = {
            "url": "Address",
            "key_variable": "Variable that holds the key",
            "concurrency": "Requests at once",
            "trust_remote_code": "Let the model's own code run on the worker. Only for a model "
            "whose makers you trust",
        }
        help_texts = {
            "name": "Researchers choose the model by this name. Use letters, digits, - and _.",
            "model": "The model's name at the server. For a model that the worker loads, give "
            "its name on the Hugging Face Hub, or its folder.",
            "url": "The server's address, which usually ends in /v1.",
            "key_variable": "The name of an environment variable that is set where the workers "
            "run, such as OPENAI_API_KEY. Do not paste the key itself.",
            "concurrency": "How many requests each worker sends at the same time.",
            "extra_body": 'JSON to add to each request, such as {"reasoning_effort": "low"}. '
            "A null leaves that field out. Researchers can read it, so put no key in it.",
        }

    def clean(self) -> None:
        super().clean()
        if "kind" in self.cleaned_data:
            spec = msgspec.convert(self.cleaned_data, ModelSpec)
            for field, fault in registry.spec_errors(spec).items():
                if field not in self.errors:
                    self.add_error(field, fault)
        # A key that was pasted by mistake is not sent back in the page.
        self.data = {
            name: value
            for name, value in self.data.items()
            if not (
                name in self.errors and (name == "key_variable" or re.search("[@?]", str(value)))
            )
        }


def named(name: str) -> ModelServer:
    server = ModelServer.objects.filter(name=name).first()
    if server is None:
        known = ", ".join(ModelServer.objects.order_by("name").values_list("name", flat=True))
        raise NotFoundError(
            f"No model server has that name. Servers: {known or 'none yet'}. "
            "An admin adds them on the Model servers page. A command also takes an address."
        )
    return server


def add(values: Mapping[str, Any]) -> ModelServer:
    form = ServerForm(dict(values))
    if not form.is_valid():
        raise InvalidError(" ".join(f"{name}: {faults[0]}" for name, faults in form.errors.items()))
    return save(form)


def save(form: ServerForm) -> ModelServer:
    is_new = form.instance.pk is None
    with write_transaction():
        server = form.save()
        changes = audit_log.changes_between({} if is_new else form.initial, form.cleaned_data)
        if is_new:
            _record(server, "server_added", f"Added the model server {server.name}.", changes)
        elif changes:
            summary = f"Changed the model server {server.name}: {', '.join(changes)}."
            _record(server, "server_changed", summary, changes)
    return server


def remove(server: ModelServer) -> None:
    with write_transaction():
        jobs = list(_active_jobs(server).order_by("pk").select_for_update(no_key=True))
        _record(server, "server_removed", f"Removed the model server {server.name}.", {})
        for job in jobs:
            lifecycle.end(job, Job.State.STOPPED, "Its model server was removed.")
        cancel_test(server)
        server.delete()


def _active_jobs(server: ModelServer) -> QuerySet[Job]:
    uses_it = Q(arguments__recipe__server_id=server.pk) | Q(arguments__server_id=server.pk)
    lessons = Snapshot.objects.filter(sha256="", options__server=server.name).values("job")
    return Job.objects.filter(uses_it | Q(pk__in=lessons), state=Job.State.ACTIVE)


def _record(server: ModelServer, action: str, summary: str, changes: dict[str, Any]) -> None:
    """Projects that rely on it hear too, but its address is for admins alone."""
    audit_log.record(None, "models", action, summary, changes=changes)
    automatic = AutomaticRun.objects.filter(server=server).values("run__project")
    running = _active_jobs(server).values("project")
    for project in Project.objects.filter(Q(pk__in=automatic) | Q(pk__in=running)):
        audit_log.record(project, "models", action, summary)


def queue_test(server: ModelServer, user: User) -> Job:
    """A worker runs the test, because the key and the GPU are there."""
    job = Job(user=user, kind=KIND, title=f"Test {server.name}", queue=Job.Queue.PRELABEL)
    job.arguments = msgspec.to_builtins(server.spec)
    if key := server_key(server.spec, server.pk):
        job.server_key = f"test {key}"  # so that it waits for none of the server's jobs
    with write_transaction():
        cancel_test(server)
        server.last_test = lifecycle.add(job)
        server.save(update_fields=["last_test"])
    return job


def cancel_test(server: ModelServer) -> None:
    if server.last_test:
        lifecycle.end(server.last_test, Job.State.CANCELLED, "The test was cancelled.")


def work(runner: JobRunner, whole: Batch) -> None:
    try:
        facts = run_cancellable(runner, describe(msgspec.convert(runner.job.arguments, ModelSpec)))
    except ModelError as error:
        raise InvalidError(str(error)) from None  # someone is waiting, so there is no second try
    with runner.committing() as job:
        job.result = {"facts": list(facts.items())}
        runner.finish(whole)


async def describe(spec: ModelSpec) -> dict[str, str]:
    async with registry.opened(spec) as backend:
        return await backend.describe()
