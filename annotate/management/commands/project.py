from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.management.arguments import add_set_flag, parse_setting, text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.models import Project
from annotate.projects import deletion, settings
from annotate.projects.summary import summary_of
from annotate.queue import rebuild
from annotate.words import pluralize


class Command(SteplabelCommand):
    help = "Create a project, change its settings, show it or delete it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "slug", metavar="SLUG", type=text, help="the project's name in addresses and commands"
        )
        add_set_flag(
            parser, "a setting, such as overlap=2, error_kinds=Logic,Units or guidelines=@FILE"
        )
        fate = parser.add_mutually_exclusive_group()
        fate.add_argument(
            "--delete",
            metavar="NAME",
            type=text,
            help="delete the project; give its name to confirm",
        )
        fate.add_argument("--undelete", action="store_true", help="bring back a deleted project")

    def run(self, **options: Any) -> None:
        if options["delete"] is not None:
            deletion.delete(settings.find(options["slug"]), options["delete"])
            said = f"Deleted. For {deletion.KEPT.days} days, --undelete brings it back."
            self.result({"slug": options["slug"], "deleted": True}, said)
            return
        if options["undelete"]:
            deletion.undelete(options["slug"])
        changes = dict(map(_parse, options["set"]))
        project = Project.objects.filter(slug=options["slug"]).first()
        try:
            if project is None:
                project = settings.create(options["slug"], changes)
                self.note(f"Created the project {project.slug}.")
            elif changes:
                settings.change(project, changes)
        except InvalidError as error:
            raise UsageError(str(error)) from None
        if changes:
            rebuild.run_pending(project)  # there may be no worker to do it

        summary = summary_of(project)
        shown = {name: _in_one_line(each, project) for name, each in settings.SETTINGS.items()}
        headline = (
            f"{project.slug}: {pluralize(summary.traces, 'trace')}, {summary.labelled:,} labelled, "
            f"{pluralize(summary.annotations, 'annotation')}"
        )
        if (target := summary.auto_label).stage != "off":
            headline += (
                f"\nThe target's stage is {target.stage}, with {target.accepted:,} accepted."
            )
        self.result(summary, "\n".join([headline, *(f"  {k:<16} {v}" for k, v in shown.items())]))


def _parse(pair: str) -> tuple[str, Any]:
    """A long text can be @FILE. Any other list is written with commas."""
    long_texts = [name for name, each in settings.SETTINGS.items() if each.summary]
    name, value = parse_setting(pair, long_texts)
    setting = settings.SETTINGS.get(name)
    is_list = setting and not setting.summary and isinstance(setting.field, settings.LinesField)
    return name, value.split(",") if is_list else value


def _in_one_line(setting: settings.Setting, project: Project) -> str:
    value = setting.summary(project) if setting.summary else setting.value_in(project)
    return ", ".join(value) if isinstance(value, list) else str(value)
