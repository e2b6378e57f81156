import json
import re
from statistics import median
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotate.errors import InvalidError
from annotate.formats import splitting
from annotate.formats.splitting import Method, SplitRule, check_rule
from inference.text import spans


def split_response(response, method="auto", pattern=""):
    steps, separators = splitting.split_response(response, SplitRule(method, pattern))
    return splitting.Splitting([step.text for step in steps], separators)


def thinking_and_response(response, method="auto"):
    steps = splitting.split_response(response, SplitRule(method)).steps
    return tuple([s.text for s in steps if s.kind == kind] for kind in ("thinking", "reasoning"))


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
        ("<think>\n\nHm.\n\n**Check**\n\nYes.", ["Hm.", "**Check**\n\nYes."]),
        ("Add.\n<answer>\n4\n</answer>", ["Add.", "<answer>\n4\n</answer>"]),
        ("步骤一：加。\n好。\n步骤二：减。", ["步骤一：加。\n好。", "步骤二：减。"]),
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
@pytest.mark.parametrize("method", ["auto", "blank_lines", "lines", "sentences"])
def test_a_formula_or_code_is_never_cut(whole, method):
    steps = ["Before.", whole, "After."]

    assert split_response("\n\n".join(steps), method).steps == steps


def test_markers_in_a_long_text_do_not_leave_its_pages_as_one_step():
    steps = [f"Thought {n} goes here." for n in range(200)] + ["Step 1: a.", "Step 2: b."]

    assert split_response("\n\n".join(steps)).steps == steps


def test_an_opener_that_is_never_closed_does_not_swallow_later_steps():
    steps = ["Open \\[ here.", "Plain.", "Then \\[x\\]."]

    assert split_response("\n\n".join(steps)).steps == steps


@pytest.mark.parametrize(
    ("method", "steps", "between"),
    [
        ("markers", ["Plan.\n\nMore.", "Step 1: a\n\nb", "Step 2: c"], "\n"),
        ("markers", ["Step 1: a.", "Step 2: b."], " "),
        ("markers", ["1. a\n\nb", "2) c"], "\n"),
        ("markers", ["No marker.\n\nNone."], ""),
        ("blank_lines", ["# Title", "Step 1: a\nStep 2: b", "c"], "\r\n \r\n"),
        ("lines", ["# Title", "Step 1: a", "b. C"], "\n"),
        ("sentences", ["Dr. Lee has 3.5 kg, i.e. 3500 g.", "Is 5! = 120?", "$a. B$ holds."], " "),
        ("sentences", ["1. Go to point A.", 'He said "stop."', "2 remain... Fine."], " "),
        ("sentences", ["先加。", "对吗？", "对。"], ""),
    ],
)
def test_a_chosen_method_cuts_only_where_it_says(method, steps, between):
    assert split_response(between.join(steps), method).steps == steps


def test_a_pattern_starts_a_step_at_each_match_even_in_a_formula():
    steps = ["Intro", "Thought: 🚀 $$a", "Thought: b$$ Thought: c"]

    assert split_response("\n".join(steps), "pattern", "^Thought:").steps == steps


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("", "needs a pattern"),
        ("(", "not a regular expression"),
        ("a" * 501, "over 500"),
        ("(a{9999}){9999}", "too large"),
        ("(a|a)+$", "takes too long"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused_with_the_cause(pattern, cause):
    with pytest.raises(InvalidError, match=cause):
        check_rule(SplitRule("pattern", pattern))


@pytest.mark.parametrize(
    ("response", "thinking", "final"),
    [
        ("<think>\nA.\n\nB.\n</think>\n\nC.\n\nD.", ["A.", "B."], ["C.", "D."]),
        ("<THINKING>A.</THINKING>C.", ["A."], ["C."]),
        ("<think>\nA.\n\nB, cut o", ["A.", "B, cut o"], []),
        ("A.\n\nB.\n</think>\nC.", ["A.", "B."], ["C."]),
        ("<think>\n\n</think>\n\nC.", [], ["C."]),
        ("<think><think>A.</think>B.</think>C.", ["A.", "B."], ["C."]),
        ("<think>A.</think>C. <think> b </think> d", ["A.", "b"], ["C.", "d"]),
        ("[THINK]A.[/THINK]C.", ["A."], ["C."]),
        (
            "<|channel|>analysis<|message|>A.<|end|><|start|>assistant<|channel|>final<|message|>C.",
            ["A."],
            ["C."],
        ),
        ("<think>```\nA.\n</think>\n```\nC.\n```", ["```\nA."], ["```\nC.\n```"]),
        ("```\nA.\n</think>\nC.", ["```\nA."], ["C."]),
        ("<think>Use `</think>` last.</think>C.", ["Use `</think>` last."], ["C."]),
        ("Put it in <think> and </think> tags.", [], ["Put it in <think> and </think> tags."]),
        ("```\n<think>\n</think>\n```", [], ["```\n<think>\n</think>\n```"]),
    ],
)
@pytest.mark.parametrize("method", ["auto", "lines"])
def test_thinking_is_kept_apart_whatever_became_of_its_tags(response, thinking, final, method):
    assert thinking_and_response(response, method) == (thinking, final)


@pytest.mark.parametrize(
    ("turn", "work"),
    [
        ("Wait, that may be wrong.", "The next term of the sum is one larger than the last."),
        ("等等，这里可能算错了。", "数列的下一项比前一项大一，把它加到总和里，得到新的部分和。"),
    ],
)
def test_a_long_monologue_with_no_tags_is_thinking_cut_at_its_turns(turn, work):
    sections = ["\n\n".join([turn, *[work] * paragraphs]) for paragraphs in [9, 12, 10] * 4]

    assert thinking_and_response("\n\n".join(sections)) == (sections, [])


def test_a_long_solution_that_checks_itself_is_not_thinking():
    steps = ["Alternatively, factor the sum.", "Let me check the sign.", "Wait for the bus."] * 40

    assert thinking_and_response("\n\n".join(steps)) == ([], steps)


def test_thinking_in_one_paragraph_is_cut_between_sentences():
    thinking, _ = thinking_and_response("<think>" + "The sum grows by one. " * 1000)

    assert all(re.fullmatch(r"(The sum grows by one\. ?){10,100}", step) for step in thinking)


PIECES = ["\n", "\n\n", "\r\n", " ", "$", "$$", "\\[", "\\]", "```", "Step 1:", "# H", "---", "é🚀"]
PIECES += [". A", "。", "𝑥", "Wait, no. " * 200, "a\n\n" * 25, "\n**Final Answer**\n\\boxed{1}"]
TAGS = ["<think>", "</think>"]


def texts(pieces):
    # Hypothesis can take this token from our source. It belongs to no step, as the next test shows.
    short = st.text(max_size=4).filter(lambda text: text != "</s>")
    return st.lists(st.sampled_from(pieces) | short, max_size=30).map("".join)


@pytest.mark.parametrize("method", get_args(Method))
def test_an_end_of_turn_token_is_kept_outside_the_steps(method):
    steps, separators = split_response("It is 4.</s>", method, "^")

    assert (steps, separators) == (["It is 4."], ["", "</s>"])


@pytest.mark.parametrize("method", get_args(Method))
@given(response=texts(PIECES + TAGS), pattern=st.sampled_from([r"\$", "^", r"(?r)\w\b", "(?=🚀)"]))
def test_steps_and_separators_rebuild_the_text(method, response, pattern):
    steps, separators = split_response(response, method, pattern)

    assert "".join(a + b for a, b in zip(separators, [*steps, ""], strict=True)) == response
    assert not re.sub("</?think>", "", "".join(separators)).strip()
    assert all(step and step == step.strip() for step in steps)


@given(texts(PIECES), st.sampled_from(sorted({*get_args(Method)} - {"pattern"})))
def test_each_formula_and_piece_of_code_stays_whole(response, method):
    steps = split_response(response, method).steps

    for span in spans(response):
        assert any(response[span.start : span.end].strip() in step for step in steps)


@pytest.mark.parametrize("name", ["gsm8k", "math"])
def test_most_real_solutions_come_apart_into_their_own_steps(real_data, name):
    records = json.loads((real_data / f"processbench/{name}.json").read_text())
    solutions = [[step.strip() for step in record["steps"]] for record in records]

    found = [thinking_and_response("\n\n".join(steps)) for steps in solutions]

    assert not any(thinking for thinking, _ in found)
    restored = sum(final == steps for (_, final), steps in zip(found, solutions, strict=True))
    assert restored >= 0.95 * len(solutions)


@pytest.mark.parametrize("model", ["DeepSeek-R1", "QwQ-32B"])
def test_real_thinking_comes_out_in_few_readable_sections(real_data, model):
    lines = (real_data / f"think_traces/{model}_aime2024.jsonl").read_bytes().splitlines()
    responses = [json.loads(line)["response"] for line in lines]

    found = [thinking_and_response(response) for response in responses]

    assert median(len(thinking + final) for thinking, final in found) <= 40
    assert max(len(section) for thinking, _ in found for section in thinking) <= 4000
    for response, (_, final) in zip(responses, found, strict=True):
        assert "".join("".join(final).split()) == "".join(response.partition("</think>")[2].split())
        assert thinking_and_response(re.sub("</?think>", "", response))[1] == final
