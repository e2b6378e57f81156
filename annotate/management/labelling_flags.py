"""The flags by which `prelabel` and `evaluate` choose a labeller and its model."""

import asyncio
from argparse import ArgumentTypeError
from typing import Any

from django.core.management.base import CommandParser
from msgspec.structs import replace

from annotate.errors import InvalidError
from annotate.machine import servers
from annotate.machine.planning import MAX_COUNT
from annotate.machine.recipes import Recipe, recipe_for
from annotate.management.base import UsageError, model_for_workers, parse_setting, text
from annotate.models import ModelServer, Project
from annotate.models.suggestions import REWARD_MODEL
from inference.backends.protocol import ModelSpec
from inference.backends.table import faults_of
from inference.labellers.table import LABELLERS

_FLAGS = {"url": "--server", "key_variable": "--key-variable"}


def positive(argument: str) -> int:
    number = int(argument.replace(",", ""))
    if not 1 <= number <= MAX_COUNT:
        raise ArgumentTypeError("give a whole number above 0")
    return number


def add_flags(parser: CommandParser, default_method: str | None = None) -> None:
    add = parser.add_argument
    settings = "; ".join(
        f"{name}: {', '.join(labeller.settings.__struct_fields__)}"
        for name, labeller in LABELLERS.items()
        if labeller.settings.__struct_fields__
    )
    methods = [*LABELLERS, REWARD_MODEL]
    add("--method", choices=methods, default=default_method, required=not default_method)
    add(
        "--model", metavar="NAME", type=text, help="a name or folder; without --server, loaded here"
    )
    add("--server", metavar="URL", type=text, help="an address ending in /v1, or a server's name")
    add("--key-variable", metavar="NAME", type=text, help="the variable that holds its key")
    add("--vllm", action="store_true", help="start vLLM for the run, and stop it afterwards")
    add("--trust-remote-code", action="store_true", help="let the model's own code run")
    add("--concurrency", metavar="N", type=positive, default=64, help="default: %(default)s")
    add("--rollouts", metavar="K", type=positive, help="rollouts from each prefix; default: 8")
    add("--max-tokens", metavar="N", type=positive, help="the longest reply")
    add("--set", metavar="KEY=VALUE", type=text, action="append", default=[], help=settings)
    add("--limit", metavar="N", type=positive, help="do this many traces at most")
    add("--token-budget", metavar="N", type=positive, help="stop before more is spent")


def recipe_from(options: dict[str, Any], project: Project | None) -> Recipe:
    method, labeller = options["method"], LABELLERS[options["method"]]
    settings = dict(parse_setting(pair, ("prompt", "guidelines")) for pair in options["set"])
    if labeller.needs_model:
        # To a judge, as many samples as that vote.
        flags = {"votes" if method == "judge" else "rollouts": options["rollouts"]}
        flags["max_tokens"] = options["max_tokens"]
        settings |= {name: value for name, value in flags.items() if value}
    model = _model(options) if labeller.needs_model else None
    try:
        recipe = recipe_for(project, method, settings, model)
    except InvalidError as error:
        raise error if labeller.builds_on else UsageError(str(error)) from None
    if recipe.spec and options["model"] and recipe.server_id:
        recipe.spec = replace(recipe.spec, model=options["model"])
    elif recipe.spec and not recipe.model:
        recipe.spec = replace(recipe.spec, model=asyncio.run(_served_model(recipe.spec)))
    return recipe


def _model(options: dict[str, Any]) -> ModelServer | ModelSpec:
    server, model = options["server"], options["model"] or ""
    if not (server or model):
        raise UsageError(f"{options['method']} needs a model. Give --server, --model or both.")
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
    )
    for field, fault in faults_of(spec).items():
        raise UsageError(f"{_FLAGS.get(field, f'--{field}')}: {fault}")
    return spec


async def _served_model(spec: ModelSpec) -> str:
    from inference.backends import server  # httpx is slow to import

    async with server.opened(spec) as backend:
        return backend.model
