"""Grade a final answer against a reference: right, wrong, or unknown where it is not clear."""

from inference.grading.grader import Grader
from inference.grading.quick import quick_grade
from inference.grading.verdicts import IS_RIGHT, Verdict

__all__ = ["IS_RIGHT", "Grader", "Verdict", "quick_grade"]
