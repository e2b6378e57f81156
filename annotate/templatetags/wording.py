"""Messages are written once, and name the flags of a command. A page names its own controls."""

import re
import shlex
from functools import cache

from annotate.formats.reader import IMPORT_FORMATS
from annotate.imports.importer import ImportChoices
from annotate.options import Option, options_of

# Our fields that the import preview has a select for.
COLUMN_LABELS = {
    "problem": "Problem",
    "response": "Response, as one text",
    "steps": "Steps, as a list",
    "answer": "Reference answer",
    "reference_solution": "Reference solution",
    "id": "Id",
    "outcome": "Outcome, if there is no reference",
}
# By import option: what the page calls each value.
VALUE_LABELS = {
    "format": {"": "Detect it from the content", **IMPORT_FORMATS},
    "labelled_by": {"": "Not known", "people": "People", "machine": "A model"},
    "unnamed_labels": {
        "history": "Keep them as history only",
        "ruling": "Let them overrule the stored label",
        "vote": "Count them as one more vote",
    },
    "other_references": {
        "auto": "Replace it if the record is the same",
        "replace": "Always replace it",
        "keep": "Never replace it",
    },
}

# Advice that a page gives in other words, or has no use for.
_PHRASES = {
    "add it with --join FILE, or put": "put",
    "with --join-by FIELD or --join-by FIELD=FIELD": "under “Join by”, as FIELD or FIELD=FIELD",
    "with --retry, or with the button": "with the button",
    ", or with: steplabel site --set run_code=true": ".",
    " `steplabel models --promote` overrules this.": "",
    "max_tokens (--max-tokens)": "limit for the longest reply",
    "Raise max_tokens (--max-tokens)": "Raise the limit for the longest reply",
    "so raise max_tokens": "so raise the limit for the longest reply",
    "--map overrides a guess, and --ignore switches one off": (
        "To change a guess, choose another field for it, or tick its field under "
        "“Keep only as metadata”"
    ),
    "name the problem with --map": "choose the problem's field under “Problem”",
    "--with-gold adds them": "“More options” can add them",
    "--label-source marks them": "“More options” can mark them",
    "--machine-labels tools checks them": "you can use the suggestions of the tool-call check",
    "Choose one with --sheet": "To read another, choose it under “Sheet”",
    "import with --source NAME": "enter one under “Source”",
    "for --map": "in the lists of fields",
    "Leave out --": "Clear --",
    "as in --": "for example with --",
}
_VALUE = r"""(?:'[^']*'(?:"'"'[^']*')*|[^\s']*[^\s'.,;])"""
# These are followed by a value wherever a word follows them.
_WITH_VALUE = (
    "labelled-by|unnamed-labels|other-references|format|encoding|delimiter|join-by|ratings-from"
)
# Text in backticks or quotation marks is the user's own.
_FLAG = re.compile(
    rf"`[^`]*`|“[^”]*”"
    rf"|(?<![\w-])--(?:(?P<pair>map|rate) (?P<key>[^\s=]+)=(?P<mapped>{_VALUE})"
    rf"|(?P<valued>{_WITH_VALUE}) (?P<value>[\w-]+)"
    rf"|(?P<bare>[a-z-]+)(?: NAME\b)?)(?P<another> (?=--))?"
)


def for_page(message: object) -> str:
    text = str(message)
    for phrase in sorted(_PHRASES, key=len, reverse=True):
        text = text.replace(phrase, _PHRASES[phrase])
    return _FLAG.sub(_as_control, text) if "--" in text else text


@cache
def _import_options() -> dict[str, Option]:
    return {each.name.replace("_", "-"): each for each in options_of(ImportChoices)}


def _as_control(flag: re.Match[str]) -> str:
    option = _import_options().get(flag["pair"] or flag["valued"] or flag["bare"] or "")
    if option is None:
        return flag[0]
    label, value = option.label, flag["value"]
    if flag["pair"]:
        theirs = shlex.split(flag["mapped"])[0] if flag["mapped"][0] == "'" else flag["mapped"]
        # The selects offer a record's own fields, and no paths into them.
        if option.name == "map" and flag["key"] in COLUMN_LABELS and "." not in theirs:
            label, value = COLUMN_LABELS[flag["key"]], theirs
        else:
            value = f"{flag['key']}={theirs}"
    if value:
        control = f"“{label}” set to “{VALUE_LABELS.get(option.name, {}).get(value, value)}”"
    else:
        control = f"“{label}” ticked" if option.kind is bool else f"“{label}”"
    return control + (" and " if flag["another"] else "")
