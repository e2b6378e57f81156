"""Write the generated parts of the manual's reference pages from the code. Run `make docs`."""

import os
import re
from argparse import SUPPRESS, Action, ArgumentParser, _AppendAction
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import django
from django.core import management
from django.db.models import Field
from django.utils.text import capfirst

from annotate.options import Option, options_of
from inference.generation import Sampling
from inference.labellers.registry import LABELLERS
from inference.search import SearchSettings
from training.config import TrainingSettings

FOLDER = Path(__file__).parents[1] / "docs/reference"
START = "<!-- Generated from the code by `make docs`. Edit the code, not this part. -->"
END = "<!-- End of the generated part. -->"

# Groups of flags that settings.md describes, each under the group's title.
_IN_SETTINGS = ("export options", "training settings")
_LONG_TEXT = "a built-in text"


def commands() -> Iterator[str]:
    """A section for each command, and one for each group of flags that several commands take."""
    names = sorted(name for name, app in management.get_commands().items() if app == "annotate")
    parsers = {
        name: management.load_command_class("annotate", name).create_parser("steplabel", name)
        for name in names
    }
    shared = _shared_flags(parsers.values())
    yield _table(
        ["command", "what it does"],
        ([f"[`{name}`](#steplabel-{name})", _text(parsers[name].description)] for name in names),
    )
    for name, parser in parsers.items():
        yield f"## steplabel {name}"
        yield _text(parser.description)
        yield from _command(parser, shared)
    for title, actions in shared.items():
        yield f"## Flags for {title}"
        yield _flag_table(actions)


def _groups(parser: ArgumentParser) -> dict[str, list[Action]]:
    """Return the arguments by their group's title. argparse's own two groups come first."""
    groups: dict[str, list[Action]] = {}
    for index, group in enumerate(parser._action_groups):
        groups.setdefault(group.title or "" if index >= 2 else "", []).extend(
            each
            for each in group._group_actions
            if each.help != SUPPRESS and each.dest not in ("help", "json")
        )
    return groups


def _shared_flags(parsers: Iterable[ArgumentParser]) -> dict[str, list[Action]]:
    """Return, for each group that several commands have, the flags that all of them take."""
    uses: dict[str, list[list[Action]]] = {}
    for parser in parsers:
        for title, actions in _groups(parser).items():
            uses.setdefault(title, []).append(actions)
    return {
        title: [a for a in first if all(a.dest in {b.dest for b in other} for other in others)]
        for title, (first, *others) in sorted(uses.items())
        if title and others and title not in _IN_SETTINGS
    }


def _command(parser: ArgumentParser, shared: dict[str, list[Action]]) -> Iterator[str]:
    own, links = [], []
    for title, actions in _groups(parser).items():
        if title in _IN_SETTINGS:
            links.append(f"the [{title}](settings.md#{title.replace(' ', '-')})")
            continue
        if title in shared:
            links.append(f"the flags for [{title}](#flags-for-{title.replace(' ', '-')})")
        listed = {each.dest for each in shared.get(title, [])}
        own += [each for each in actions if each.dest not in listed]
    if own:
        yield _flag_table(own)
    if links:
        yield "It also takes " + "\nand ".join(links) + "."


def _flag_table(actions: Iterable[Action]) -> str:
    return _table(["argument", "meaning"], ([_usage(a), _meaning(a)] for a in actions))


def _usage(action: Action) -> str:
    metavar = action.metavar or ("CHOICE" if action.choices else action.dest.upper())
    value = metavar if isinstance(metavar, str) else " ".join(metavar)
    shapes: dict[object, str] = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}
    usage = f"{', '.join(action.option_strings)} {shapes.get(action.nargs, value)}".strip()
    return f"`{usage}`" + (" (required)" if action.option_strings and action.required else "")


def _meaning(action: Action) -> str:
    if not action.help:
        raise ValueError(f"{_usage(action)} has no help text. Give it one.")
    about, _, default = (action.help % vars(action)).partition("; default: ")
    default = default and _text(f"Default: {default}")
    repeats = "It can be repeated." if isinstance(action, _AppendAction) else ""
    return " ".join(filter(None, [_text(about), _choices(action.choices or ()), repeats, default]))


def settings() -> Iterator[str]:
    # These modules load Django's models, so Django must be set up first.
    from annotate.exports.registry import AllExportOptions
    from annotate.traces.search import Filter

    yield "## Project settings"
    yield from _project_settings()
    yield "## Labeller settings"
    yield _option_table(
        (f"`{name}`: ", option)
        for name, labeller in LABELLERS.items()
        for option in options_of(labeller.settings)
    )
    for title, shape in [("Generation", Sampling), ("Search", SearchSettings)]:
        yield f"## {title} settings"
        yield _option_table(("", option) for option in options_of(shape))
    filters = {option.name for option in options_of(Filter)}
    exports = [option for option in options_of(AllExportOptions) if option.name not in filters]
    yield "## Export options"
    yield _option_table((("", option._replace(title="")) for option in exports), as_flags=True)
    yield "## Training settings"
    yield _option_table((("", option) for option in options_of(TrainingSettings)), as_flags=True)


def _project_settings() -> Iterator[str]:
    from annotate.models import Project
    from annotate.projects.settings import SECTIONS

    unstored = {"name": "the slug", "guidelines": _LONG_TEXT, "judge_prompt": _LONG_TEXT}
    for section in SECTIONS:
        rows = []
        for setting in section.settings:
            default = unstored.get(setting.name)
            if default is None:
                field = cast("Field[Any, Any]", Project._meta.get_field(setting.name))
                default = _value(field.get_default() if field.has_default() else None)
            choices = getattr(setting.form_field(), "choices", ())
            meaning = [
                f"**{_text(setting.label)}**",
                _text(setting.help),
                "It also takes `@FILE`." if setting.summary else "",
                *(f"<br>`{value}`: {_text(label)}" for value, label in choices if value),
            ]
            rows.append([f"`{setting.name}`", default, " ".join(filter(None, meaning))])
        yield f"### {section.title}"
        yield _table(["key", "default", "meaning"], rows)


def _option_table(options: Iterable[tuple[str, Option]], *, as_flags: bool = False) -> str:
    rows = []
    for prefix, option in options:
        flag = f"<br>`--{option.name.replace('_', '-')}`" if as_flags else ""
        title = option.title and f"**{_text(option.title)}**"
        meaning = [title, _text(option.description), _choices(option.values)]
        key = f"{prefix}`{option.name}`{flag}"
        rows.append([key, _value(option.default), " ".join(filter(None, meaning))])
    return _table(["key", "default", "meaning"], rows)


def _value(value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, list):
        return ", ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:g}"
    return f"`{value}`" if len(str(value)) <= 80 else _LONG_TEXT


def _choices(values: Iterable[object]) -> str:
    listed = ", ".join(f"`{each}`" for each in values)
    return listed and f"Choose from {listed}."


def _text(text: str | None) -> str:
    """Make a sentence of a help text, with its flags as code."""
    if not text:
        return ""
    parts = text.split("`")
    parts[::2] = [re.sub(r"(?<!\S)--\w[\w-]*", r"`\g<0>`", part) for part in parts[::2]]
    text = "`".join(parts)
    starts_with_name = re.match(r"\w+[_=]", text)
    return (text if starts_with_name else capfirst(text)).rstrip(".") + "."


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


PAGES: dict[str, Callable[[], Iterator[str]]] = {"commands.md": commands, "settings.md": settings}


def current_text(name: str) -> str:
    """Return the page as it should be: its own text, with the part between the markers renewed."""
    before, rest = (FOLDER / name).read_text(encoding="utf-8").split(START)
    return before + "\n\n".join([START, *PAGES[name](), END]) + rest.split(END)[1]


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "steplabel.settings"
    django.setup()
    for name in PAGES:
        (FOLDER / name).write_text(current_text(name), encoding="utf-8")


if __name__ == "__main__":
    main()
