"""The model card: a README.md that the Hugging Face hub can show."""

import json
from dataclasses import asdict
from pathlib import Path

from training.fitting import Fitted
from training.report import Report, Supply, written
from training.settings import PRESETS


def write_card(
    folder: Path, fitted: Fitted, supply: Supply, report: Report, threshold: float
) -> None:
    settings, test = fitted.settings, report.test
    header = ["tags: [process-reward-model, steplabel]"]
    if fitted.kind == "transformer":
        header += ["library_name: transformers", "pipeline_tag: token-classification"]
        if not Path(settings.base).exists():
            header.append(f"base_model: {json.dumps(settings.base)}")
    lines = [
        *("---", *header, "---", ""),
        f"# {'Process' if settings.alpha else 'Outcome'} reward model",
        "",
        "It gives each step of a solution the chance that the step is not incorrect, from the "
        f"problem and the steps so far. What was trained: {PRESETS[settings.preset]}.",
        "",
        "    steplabel score traces.jsonl --model THIS_FOLDER",
        "",
        "## Data",
        "",
        f"- {supply.traces:,} labelled traces, with {supply.steps:,} rated steps",
        f"- {supply.machine_traces:,} more with a machine's labels",
        f"- {supply.outcomes:,} graded final answers",
        "",
        "## Results",
        "",
        f"On {test.traces:,} test traces ({test.steps:,} steps), whose problems it never saw, with "
        f"95% intervals over problems. The first step under {threshold} is the predicted error. "
        "These traces are of a kind with the training data, so the figures are not comparable with "
        "published ProcessBench scores, and may not hold elsewhere.",
        "",
        *("| | |", "|---|---|"),
        *(f"| {name} | {written(figure, digits)} |" for name, figure, digits in report.figures),
        *(f"\n{warning}" for warning in report.warnings),
        *("", "## Settings", "", "```json", json.dumps(asdict(settings), indent=1), "```", ""),
        *fitted.notes,
    ]
    (folder / "README.md").write_text("\n".join(lines).rstrip() + "\n", encoding="utf-8")
