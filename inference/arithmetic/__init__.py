"""Check the calculations that a step states, exactly and without a model.

Text passes through `notation`, `tokens` and `claims` to become equations between numbers.
`expressions` works out each side, and `agreement` and `setting` look for any fair way in which the
equation could be meant. Only one that is false in all of them is reported.
"""

from inference.arithmetic.check import Slip, false_calculations

__all__ = ["Slip", "false_calculations"]
