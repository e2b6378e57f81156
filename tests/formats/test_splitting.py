import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotate.formats import splitting
from annotate.formats.spans import spans


def split_response(response):
    steps, separators = splitting.split_response(response, splitting.SplitRule())
    return splitting.Splitting([step.text for step in steps], separators)


@pytest.mark.parametrize(
    ("response", "steps"),
    [
        ("One.\n\nTwo.\nStill two.\n\n\nThree.", ["One.", "Two.\nStill two.", "Three."]),
        ("One.\nTwo.\nThree.\n", ["One.", "Two.", "Three."]),
        ("One.\r\n\r\nTwo.\r\n", ["One.", "Two."]),
        ("Plan.\nStep 1: a\n\nmore\nStep 2: b", ["Plan.", "Step 1: a\n\nmore", "Step 2: b"]),
        ("**Step 1:** a\nb\n### Step 2\nc", ["**Step 1:** a\nb", "### Step 2\nc"]),
        ("Step 1: add. Step 2: halve.", ["Step 1: add.", "Step 2: halve."]),
        ("Add.\n\n# Answer\n\n29", ["Add.", "# Answer\n\n29"]),
        ("Add.\n#### 18", ["Add.", "#### 18"]),
        ("1. Add them.\n2. Halve it.\n\nSo 4.", ["1. Add them.", "2. Halve it.", "So 4."]),
        ("<think>\n\nHm.\n\n**Check**\n\nYes.", ["<think>\n\nHm.", "**Check**\n\nYes."]),
        ("We have:\n\\[a\\]\nso\n$$b$$", ["We have:\n\\[a\\]", "so\n$$b$$"]),
        ("It is $5.\n\nThen $6.", ["It is $5.", "Then $6."]),
        ("🚀\n\n𝑥", ["🚀", "𝑥"]),
        ("One\u2028line.", ["One\u2028line."]),
        (" \n ", []),
    ],
)
def test_a_response_is_cut_at_markers_else_blank_lines_else_lines(response, steps):
    assert split_response(response).steps == steps


@pytest.mark.parametrize(
    "whole",
    [
        "$$a\n\nb$$",
        "\\[a \\\\[2pt]\n\nb\\]",
        "\\(a\n\nb\\)",
        "\\begin{align*}a\n\nb\\end{align*}",
        "```python\nx = 1\n\nStep 2: y\nStep 3: z\n```",
        "~~~\na\n\nb\n~~~",
        "[asy]a;\n\nb;[/asy]",
    ],
)
def test_a_formula_or_code_is_never_cut(whole):
    assert split_response(f"Before.\n\n{whole}\n\nAfter.").steps == ["Before.", whole, "After."]


def test_markers_in_a_long_text_do_not_leave_its_pages_as_one_step():
    steps = [f"Thought {n} goes here." for n in range(200)] + ["Step 1: a.", "Step 2: b."]

    assert split_response("\n\n".join(steps)).steps == steps


def test_an_opener_that_is_never_closed_does_not_swallow_later_steps():
    steps = ["Open \\[ here.", "Plain.", "Then \\[x\\]."]

    assert split_response("\n\n".join(steps)).steps == steps


PIECES = ["\n", "\n\n", "\r\n", " ", "$", "$$", "\\[", "\\]", "```", "Step 1:", "# H", "---", "é🚀"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=40).map("".join))
def test_steps_and_separators_rebuild_the_text_and_keep_each_span_whole(response):
    steps, separators = split_response(response)

    assert "".join(a + b for a, b in zip(separators, [*steps, ""], strict=True)) == response
    assert not "".join(separators).strip()
    for span in spans(response):
        assert any(response[span.start : span.end].strip() in step for step in steps)


def test_most_real_solutions_come_apart_into_their_own_steps(real_data):
    records = json.loads((real_data / "processbench/math.json").read_text())
    solutions = [[step.strip() for step in record["steps"]] for record in records]

    restored = sum(split_response("\n\n".join(steps)).steps == steps for steps in solutions)

    assert restored >= 0.95 * len(solutions)
