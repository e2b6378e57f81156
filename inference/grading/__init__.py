"""Grade a final answer against a reference: right, wrong, or unknown where it is not clear."""

from inference.grading.grader import Grader
from inference.grading.quick import quick_grade
from inference.grading.verdicts import Verdict

__all__ = ["Grader", "Verdict", "quick_grade"]
