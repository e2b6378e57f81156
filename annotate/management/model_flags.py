"""The flags by which a command chooses a language model and a labeller, and bounds its cost."""

import asyncio
import json
from argparse import ArgumentTypeError
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django.core.management.base import CommandParser
from msgspec.structs import replace

from annotate.errors import InvalidError
from annotate.management.arguments import add_set_flag, model_for_workers, parse_setting, text
from annotate.management.base import UsageError
from annotate.models import ModelServer, Project
from annotate.models.suggestions import REWARD_MODEL
from annotate.options import options_of
from inference.backends.protocol import ModelSpec
from inference.backends.registry import EXTRA_BODY_ADVICE, spec_errors

if TYPE_CHECKING:
    from annotate.prelabels import config

_FLAGS = {"url": "--server", "key_variable": "--key-variable", "extra_body": "--extra-body"}


def positive(argument: str) -> int:
    from annotate.prelabels import runs

    number = int(argument.replace(",", ""))
    if not 1 <= number <= runs.MAX_COUNT:
        raise ArgumentTypeError("give a whole number above 0")
    return number


def _json_object(argument: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(argument), dict):
            return value
    raise ArgumentTypeError(EXTRA_BODY_ADVICE)


def add_model_flags(parser: CommandParser, about: str | None = None) -> None:
    add = parser.add_argument_group("choosing a model", about).add_argument
    add(
        "--model",
        metavar="NAME",
        type=text,
        help="the model's name or folder; without --server, it is loaded in this process",
    )
    add(
        "--server",
        metavar="URL",
        type=text,
        help="an address ending in /v1, or the name of a model server that an admin added",
    )
    add(
        "--key-variable",
        metavar="NAME",
        type=text,
        help="the environment variable that holds the server's key",
    )
    add("--vllm", action="store_true", help="start vLLM for the run, and stop it afterwards")
    add("--trust-remote-code", action="store_true", help="let the model's own code run")
    add(
        "--concurrency",
        metavar="N",
        type=positive,
        default=64,
        help="how many requests to keep in flight; default: %(default)s",
    )
    add("--max-tokens", metavar="N", type=positive, help="the longest reply, in tokens")
    add(
        "--token-budget",
        metavar="N",
        type=positive,
        help="stop sending requests once this many tokens are spent",
    )
    add(
        "--extra-body",
        metavar="JSON",
        type=_json_object,
        help="fields to add to each request; a null leaves that field out",
    )


def model_from(options: dict[str, Any], needed_by: str) -> ModelServer | ModelSpec:
    from annotate.prelabels import servers

    server, model = options["server"], options["model"] or ""
    if not (server or model):
        raise UsageError(f"{needed_by} needs a model. Give --server, --model or both.")
    if server and options["vllm"]:
        raise UsageError("--vllm starts a server of its own, so leave out --server.")
    if server and not any(mark in server for mark in ":/."):
        return servers.named(server)
    spec = ModelSpec(
        kind="server" if server else "vllm" if options["vllm"] else "transformers",
        model=model_for_workers(model, server),
        url=server or "",
        key_variable=options["key_variable"] or "",
        concurrency=options["concurrency"],
        trust_remote_code=options["trust_remote_code"],
        extra_body=options["extra_body"] or {},
    )
    return _checked(spec)


def _checked(spec: ModelSpec) -> ModelSpec:
    for field, fault in spec_errors(spec).items():
        raise UsageError(f"{_FLAGS.get(field, f'--{field}')}: {fault}")
    return spec


def named_spec(model: ModelServer | ModelSpec, options: dict[str, Any]) -> ModelSpec:
    """Flags overrule a stored server's model and fields. A bare address is asked what it serves."""
    if isinstance(model, ModelServer):
        model = replace(model.spec, model=options["model"] or model.model)
        if given := options["extra_body"]:
            spec = replace(model, extra_body=model.extra_body | given, run_extra_body=given)
            model = _checked(spec)
    return model if model.model else replace(model, model=asyncio.run(_served_model(model)))


async def _served_model(spec: ModelSpec) -> str:
    from inference.backends import openai

    async with openai.opened(spec) as backend:
        return backend.model


def add_labeller_flags(
    parser: CommandParser, default_method: str | None = None, more_methods: Sequence[str] = ()
) -> None:
    from inference.labellers import registry

    add = parser.add_argument
    settings = "; ".join(
        f"{name}: {', '.join(labeller.settings.__struct_fields__)}"
        for name, labeller in registry.LABELLERS.items()
        if labeller.settings.__struct_fields__
    )
    methods = [*registry.LABELLERS, REWARD_MODEL, *more_methods]
    add(
        "--method",
        choices=methods,
        default=default_method,
        required=not default_method,
        help="the labeller to run",
    )
    add_model_flags(parser)
    add(
        "--rollouts",
        metavar="K",
        type=positive,
        help="how many rollouts to draw from each prefix, or how many votes",
    )
    add_set_flag(parser, f"one of the method's settings ({settings})")
    add("--limit", metavar="N", type=positive, help="do at most this many traces")


def config_from(options: dict[str, Any], project: Project | None) -> "config.RunConfig":
    from annotate.prelabels import config
    from inference.labellers import registry

    method, labeller = options["method"], registry.LABELLERS[options["method"]]
    texts = [each.name for each in options_of(labeller.settings) if each.kind is str]
    settings = dict(parse_setting(pair, texts) for pair in options["set"])
    is_offered = options["server"] or options["model"]
    uses_model = labeller.needs_model or (labeller.takes_model and is_offered)
    if uses_model:
        # For a judge, --rollouts is the number of votes.
        samples = "votes" if "votes" in labeller.settings.__struct_fields__ else "rollouts"
        flags = {samples: options["rollouts"], "max_tokens": options["max_tokens"]}
        settings |= {name: value for name, value in flags.items() if value}
    model = model_from(options, method) if uses_model else None
    try:
        built = config.build_config(project, method, settings, model)
    except InvalidError as error:
        raise (
            error if labeller.builds_on or labeller.runs_code else UsageError(str(error))
        ) from None
    built.spec = named_spec(model, options) if model else None
    return built
