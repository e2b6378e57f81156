"""TRL's stepwise supervision: `prompt`, `completions` and one boolean a completion."""

from annotate.formats.records import Json, TraceRecord


def write(trace: TraceRecord, *, neutral: bool) -> Json | None:
    """Return the trace up to its first unrated step, for the format has no "unknown"."""
    if trace.label is None or trace.steps is None:
        return None
    completions, labels, context = [], [], []
    for step, rating in zip(trace.steps, trace.label.ratings, strict=True):
        if not step.takes_rating:
            context.append(step.text)
            continue
        if rating is None:
            break
        completions.append("\n\n".join([*context, step.text]))
        labels.append(neutral if rating == 0 else rating == 1)
        context.clear()
    if not labels:
        return None
    return {"prompt": trace.problem, "completions": completions, "labels": labels}
