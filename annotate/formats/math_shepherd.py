"""Math-Shepherd: `input` ends each step with a marker, and `label` has `+` or `-` in its place."""

from annotate.formats.flattening import judged_steps, with_source
from annotate.formats.protocol import Writing
from annotate.formats.records import Json, TraceRecord

MARKER = "ки"
_FIRST_STEP = "Step 1:"


def write(trace: TraceRecord, writing: Writing) -> Json | None:
    # Counted apart, for a trace that is left out has lost nothing else.
    trial = Writing(writing.neutral, writing.forgive_corrected)
    judged = judged_steps(trace, trial)
    steps = [_numbered(n, text) for n, text in enumerate(judged.texts if judged else (), 1)]
    if steps and any(MARKER in text for text in (trace.problem, *steps)):
        writing.lose(f"traces left out, as their text holds the marker “{MARKER}”")
        return None
    if steps and steps[0].count(_FIRST_STEP) > 1:
        writing.lose(f"traces left out, as “{_FIRST_STEP}” stands inside their first step")
        return None
    writing.losses.update(trial.losses)
    if judged is None:
        return None

    def ending_in(signs: list[str]) -> str:
        lines = (f"{step} {sign}" for step, sign in zip(steps, signs, strict=True))
        return f"{trace.problem} " + "\n".join(lines)

    task = trace.seen[0].meta.get("task") if trace.seen else None
    row = {
        "input": ending_in([MARKER] * len(steps)),
        "label": ending_in(judged.signs),
        "task": task if isinstance(task, str) else "",
    }
    return with_source(row, trace, writing)


def _numbered(number: int, text: str) -> str:
    return text if text.startswith(f"Step {number}:") else f"Step {number}: {text}"
