"""What a fine-tuned model's card says beyond the others': its loss, and how to run it alone."""

import torch

from inference.reward.encoding import Encoder

_USE = """\
## Use with plain transformers

The three outputs are incorrect, neutral and correct, with any calibration folded in. Tokenise each
piece on its own, and read the output at the last token of each step. Steps that end beyond
{limit:,} tokens get no score.

```python
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

folder = "."
problem, steps = "What is 15 × 24?", ["15 × 20 = 300.", "15 × 4 = 50.", "So it is 350."]

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForTokenClassification.from_pretrained(folder, dtype={precision})


def tokens(text, literal=False):
    return tokenizer(text, add_special_tokens=False, split_special_tokens=literal)["input_ids"]


ids, positions = tokens({before_problem!r}) + tokens(problem, True) + tokens({after_problem!r}), []
for step in steps:
    ids += tokens(step, True) + tokens({after_step!r})
    positions.append(len(ids) - 1)
positions = [position for position in positions if position < {limit}]
with torch.no_grad():
    logits = model(torch.tensor([ids[:{limit}]])).logits[0, positions]
scores = (1 - logits.float().softmax(-1)[:, 0]).tolist()  # the chance that a step is not incorrect
print(scores)
```"""


def on_training(
    updates: int, before: float | None, after: float | None, base_rate: float | None
) -> list[str]:
    if before is None or after is None or base_rate is None:
        return [f"It trained for {updates:,} updates, with no labels to validate on.", ""]
    return [
        f"Over {updates:,} updates the validation loss went from {before:.3f} to {after:.3f}, "
        f"before calibration. Giving every step the base rate would have {base_rate:.3f}.",
        "",
    ]


def on_use(encoder: Encoder, precision: torch.dtype) -> list[str]:
    text = _USE.format(limit=encoder.max_tokens, precision=precision, **vars(encoder.layout))
    return text.splitlines()
