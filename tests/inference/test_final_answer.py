import time

import pytest

from inference.final_answer import final_answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("So $\\boxed{1}$, no, $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("$\\boxed{\\{1, 2\\}}$", "\\{1, 2\\}"),
        ("So $\\boxed 9$.", "9"),
        ("Either $x = \\boxed{1}$ or $x = \\boxed{-2}$.", "1, -2"),
        ("It is \\boxed{4}. I was told to use \\boxed{}.", "4"),
        ("Done.\n\n# Answer\n\n29", "29"),
        ("9 * 2 = 18\n#### 18", "18"),
        ("9 * 2 = 18\nA: 18", "18"),
        ("Answer: 350", "350"),
        ("**Answer:** 350", "350"),
        ("**Final Answer**:\n\\[\nx + 1\n\\]", "\\[\nx + 1\n\\]"),
        ("Answer: Answer: 2", "2"),
        ("<answer>7</answer>", "7"),
        ("The answer is **3.5**.", "3.5"),
        ("The answer is 18 dollars. That was easy.", "18 dollars"),
        ("So the answer is 6, because 2 * 3 = 6.", "6"),
        ("The answer is 6.\nI hope the answer is correct.", "6"),
        ("The final answer is $\\boxed{5}$. I hope it is correct.", "5"),
        ("I get \\boxed{3}. No, I forgot two. The answer is 5.", "5"),
        ("I get \\boxed{3}. Note that the answer is the smaller root.", "3"),
        ("$\\boxed{7", None),
        ("\\boxed{3} no, the answer is \\boxed{7", None),
        ("#### Step 1\nI add them.", None),
        ("Next I add them.", None),
    ],
)
def test_the_last_stated_answer_is_found(text, answer):
    assert final_answer(text) == answer


@pytest.mark.parametrize(
    "loop", ["\\boxed{", "\\boxed{1}, ", "\\boxed{ ", "#### ", "#### a", "#", "Answer: ", " ", "*"]
)
def test_a_model_stuck_in_a_loop_does_not_stall_the_search(loop):
    start = time.process_time()

    final_answer("The answer is 1" + loop * 100_000 + "x\nend")

    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    "line",
    [
        "So she bakes 2 dozen cookies.",
        "So she bakes **2** dozen cookies.",
        "So the temperature is 5 degrees below zero.",
        "So it takes 1 hour and a half.",
        "So, she has eighteen eggs after 2 days.",
        "So we multiply both sides by 3.",
    ],
)
def test_a_figure_that_is_not_the_whole_result_is_no_answer(line):
    assert final_answer(line) is None
