"""The `steplabel` command. It runs Django's management commands, and its help lists only ours."""

import gc
import os
import sys

import django
from django.core import exceptions, management

# Python's 700 has it look for cycles several times for each record of an import or an export.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def main() -> None:
    if sys.platform == "win32":
        sys.exit("Error: Steplabel does not run on Windows itself. Run it in WSL or in Docker.")
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        from importlib import metadata

        print(metadata.version("steplabel"))
        return
    # Not setdefault: a shell that is set up for another Django project must not redirect us.
    os.environ["DJANGO_SETTINGS_MODULE"] = "steplabel.settings"
    # A spawned process would look for modules in the working folder, among the user's own scripts.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        _load(arguments[0] if arguments else "")
    except exceptions.ImproperlyConfigured as error:
        sys.exit(f"Error: {error}")

    if arguments in ([], ["-h"], ["--help"], ["help"]):
        print(usage())
    elif arguments[0] != "help" and arguments[0] not in management.get_commands():
        print(f"Error: “{arguments[0]}” is not a command.\n\n{usage()}", file=sys.stderr)
        sys.exit(2)
    else:
        management.ManagementUtility(["steplabel", *arguments]).execute()


def _load(command: str) -> None:
    """Modules make many objects and no garbage, so the collector need never look at them."""
    gc.disable()
    try:
        django.setup()
        if management.get_commands().get(command) == "annotate":
            management.load_command_class("annotate", command)
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()


def usage() -> str:
    ours = sorted(name for name, app in management.get_commands().items() if app == "annotate")
    rows = [f"  {name:<11}{management.load_command_class('annotate', name).help}" for name in ours]
    return "\n".join(
        ["usage: steplabel COMMAND", "", *rows, "", "“steplabel COMMAND --help” says more."]
    )
