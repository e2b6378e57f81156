"""What the readers of other people's formats share. Each translates to the native record."""

from collections.abc import Mapping, Sequence
from typing import Any

from annotate.formats import traces
from annotate.formats.protocol import Context, LabelledBy
from annotate.formats.records import Json, TraceRecord

SOURCE_FIELD = "label_source"
_MAKERS: dict[str, LabelledBy] = {"human": "people", "assisted": "people", "machine": "machine"}
_UNKNOWN_MAKER = (
    "The file does not say who made its labels, so they came in as suggestions. "
    "If people made them, import with --labelled-by people."
)


def renamed(fields: Json, ours: Mapping[str, str], without: Sequence[str] = ()) -> Json:
    """Give fields our names, which `ours` lists by theirs. The rest will go into `meta`."""
    kept = {k: v for k, v in fields.items() if k not in ours and k not in without}
    return kept | {ours[name]: value for name, value in fields.items() if name in ours}


def with_labels(
    native: Json, ratings: Sequence[Any], name: str, usual: LabelledBy | None, context: Context
) -> TraceRecord:
    """Read a native record, and give it these ratings as an annotation or a suggestion by `name`.

    The record's own word on who made them comes first, then the importer's, then what is `usual`
    for the format. With none they are a suggestion: a machine's label never passes as a person's.
    """
    said = str(native.get(SOURCE_FIELD))
    maker = _MAKERS.get(said) or context.labelled_by or usual
    native = {k: v for k, v in native.items() if k != SOURCE_FIELD or said not in _MAKERS}
    if maker == "people":
        seen = {"suggested_by": [name]} if said == "assisted" else {}
        field, entry = "annotations", {"annotator": name} | seen
    else:
        field, entry = "suggestions", {"source": name}
    entries = [*(native.get(field) or ()), entry | {"ratings": list(ratings)}]
    trace = traces.trace_from(native | {field: entries}, context)
    if maker is None:
        trace.warnings.append(_UNKNOWN_MAKER)
    return trace
