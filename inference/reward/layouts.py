"""How public reward models were shown their traces in training."""

from inference.reward.encoding import Layout

QWEN_PRM = Layout(
    before_problem="<|im_start|>system\nPlease reason step by step, and put your final answer "
    "within \\boxed{}.<|im_end|>\n<|im_start|>user\n",
    after_problem="<|im_end|>\n<|im_start|>assistant\n",
    after_step="<extra_0>",
)


def trl(beginning: str) -> Layout:
    """TRL does not record the separator that a model was trained with. This is its default."""
    return Layout(beginning, after_problem="", after_step="\n")


def skywork(beginning: str) -> Layout:
    return Layout(beginning, after_problem="\n", after_step="\n")
