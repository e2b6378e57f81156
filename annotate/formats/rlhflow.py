"""RLHFlow: a chat in which the user says a step, and the assistant answers `+` or `-`."""

from annotate.formats.flattening import judged_steps, with_source
from annotate.formats.protocol import Writing
from annotate.formats.records import Json, TraceRecord


def write(trace: TraceRecord, writing: Writing) -> Json | None:
    if (judged := judged_steps(trace, writing)) is None:
        return None
    first, *later = judged.texts
    turns = []
    for text, sign in zip([f"{trace.problem} {first}", *later], judged.signs, strict=True):
        turns += [{"content": text, "role": "user"}, {"content": sign, "role": "assistant"}]
    # The turns alone do not say where the problem ends.
    return with_source({"conversations": turns, "problem": trace.problem}, trace, writing)
