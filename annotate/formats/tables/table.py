"""Any other table or JSON record: its columns are told by their usual names."""

from annotate.errors import InvalidError
from annotate.formats.protocol import Context
from annotate.formats.records import Json, TraceRecord
from annotate.formats.tables.columns import KNOWN_NAMES, NAMES, plain_name
from annotate.formats.tables.row import Row, cell_text
from annotate.formats.tables.table_labels import labelled_trace, take_labels
from annotate.formats.tables.table_steps import check_no_gap


def claims(fields: Json) -> bool:
    return not NAMES["problem"].isdisjoint(fields)


def read(fields: Json, context: Context) -> list[TraceRecord]:
    if not claims(fields):
        raise no_problem(fields)
    row = Row(fields)
    problem = row.problem()
    native = {"problem": problem if "problem" in context.mapping else row.with_parts(problem)}
    native |= row.trace()
    has_trace = len(native) > 1
    if not has_trace:
        row.check_no_trace()
    for ours in ("answer", "reference_solution"):
        native[ours] = cell_text(row.take(ours))
    if has_trace or fields.get("final_answer") is not None:
        native["final_answer"] = cell_text(row.take("final_answer"))
    own_id = row.take("id")
    native["id"] = own_id if type(own_id) is int else cell_text(own_id)
    labels = take_labels(row.left, row.warnings, context) if has_trace else None
    if labels:
        check_no_gap(fields)
    annotator = cell_text(row.take("annotator")) if labels else None
    trace = labelled_trace(native | row.rest(), labels, annotator, context)
    trace.warnings += row.all_warnings()
    return [trace]


def no_problem(fields: Json) -> InvalidError:
    nested = [
        f"{outer}.{name}"
        for outer, inner in fields.items()
        if isinstance(inner, dict)
        for name in inner
        if plain_name(name) in NAMES["problem"]
    ]
    texts = [n for n, value in fields.items() if isinstance(value, str) and n not in KNOWN_NAMES]
    example = [*nested, *texts, "COLUMN"][0][:60]
    return InvalidError(
        f"No field holds the problem. Found: {names_in(fields)}. "
        f"Name it, as in --map problem={example}."
    )


def names_in(fields: Json) -> str:
    return ", ".join(key[:40] for key in list(fields)[:12]) or "no fields"
