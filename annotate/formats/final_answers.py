"""`final_answer` is the trace's own in our records, but the reference in many data sets."""

from annotate.formats.records import References, TraceRecord, given_answer
from inference.grading import quick_grade

TAKEN_FOR_REFERENCE = (
    "Guessed from its name: answer=final_answer, the reference. "
    "If it is the trace's own answer, import with --map final_answer=final_answer."
)
_TO_MAP = "If it is the reference, import with --map answer=final_answer."
_DIFFERS = "`final_answer` is not the answer that the trace's text ends on"


def settle_final_answer(trace: TraceRecord, *, is_own: bool) -> None:
    """A reference that passed as the trace's own would have a wrong trace graded right."""
    if (recorded := trace.final_answer) is None:
        return
    if trace.references.answer is None and not (is_own and trace.steps):
        trace.references = References(recorded, trace.references.reference_solution)
        trace.final_answer = None
        trace.warnings.append(TAKEN_FOR_REFERENCE)
    elif not trace.steps:
        _keep_in_meta(trace, "`final_answer` has no trace beside it")
    elif (stated := given_answer(trace.steps, None)) is None:
        if not is_own:
            trace.warnings.append(f"`final_answer` was taken for the trace's own. {_TO_MAP}")
    elif stated != recorded and quick_grade(stated, recorded) != "right":
        if is_own:
            trace.warnings.append(f"{_DIFFERS}, but it is what will be graded. {_TO_MAP}")
        else:
            _keep_in_meta(trace, _DIFFERS)


def _keep_in_meta(trace: TraceRecord, reason: str) -> None:
    trace.seen[0].meta = {"final_answer": trace.final_answer} | trace.seen[0].meta
    trace.final_answer = None
    trace.warnings.append(f"{reason}, so it was kept in meta. {_TO_MAP}")
