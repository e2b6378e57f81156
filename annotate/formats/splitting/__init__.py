"""Cut a raw response into steps, losing no character."""

from annotate.formats.splitting.response import Splitting, split_response
from annotate.formats.splitting.rules import Method, SplitRule, check_rule

__all__ = ["Method", "SplitRule", "Splitting", "check_rule", "split_response"]
