from typing import Any, get_args

from django.core.management.base import CommandParser

from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, UsageError, printable
from annotate.projects import settings
from annotate.quality import annotators
from annotate.quality.annotators import Action, AnnotatorStatus
from annotate.words import pluralize

_HELP = {
    "pause": "give them no more traces, and keep their work out of use for review",
    "resume": "let them work",
    "retest": "send them to the qualification test, or give them one more try",
    "set_aside": "take all of their work out of the labels",
    "restore": "bring back work that was set aside",
}


class Command(SteplabelCommand):
    help = "List a project's annotators, pause one, or set their work aside."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("name", metavar="NAME", nargs="?", type=text, help="a username, or a name from a file")
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        actions = parser.add_mutually_exclusive_group()
        for action in get_args(Action):
            flag = f"--{action.replace('_', '-')}"
            actions.add_argument(
                flag, dest="action", action="store_const", const=action, help=_HELP[action]
            )

    def run(self, **options: Any) -> None:
        name, action = options["name"], options["action"]
        if action and not name:
            raise UsageError("Name the annotator.")
        project = settings.find(options["project"])
        chosen = [annotators.named(project, name)] if name else annotators.everyone(project)
        if action:
            self.note(annotators.act(chosen[0], action))
        statuses = annotators.statuses(project, chosen)
        lines = "\n".join(map(_line, statuses)) or "No one has labelled yet."
        self.result({"annotators": statuses}, printable(lines))


def _line(person: AnnotatorStatus) -> str:
    parts = [person.stage_name, pluralize(person.annotations, "annotation")]
    if person.held:
        parts.append(f"{person.held:,} held for review")
    if person.set_aside:
        parts.append(f"{person.set_aside:,} set aside")
    if person.gold.of:
        parts.append(f"{person.gold.count:,} of {person.gold.of:,} gold right")
    return f"{person.name}: {', '.join(parts)}"
