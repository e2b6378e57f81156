import pytest

from inference.final_answer import final_answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("So $\\boxed{1}$, no, $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("$\\boxed{\\{1, 2\\}}$", "\\{1, 2\\}"),
        ("Done.\n\n# Answer\n\n29", "29"),
        ("9 * 2 = 18\n#### 18", "18"),
        ("Answer: 350", "350"),
        ("The answer is **3.5**.", "3.5"),
        ("$\\boxed{7", None),
        ("Next I add them.", None),
    ],
)
def test_the_last_stated_answer_is_found(text, answer):
    assert final_answer(text) == answer
