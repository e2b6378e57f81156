"""The reward in each framework's own signature."""

import threading
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from steplabel.rewards.judging import Attempt, Judge, Judged
from steplabel.rewards.texts import Chat, problem_in, response_after, response_in

_PROBLEM_NAMES = ("problem", "question")
_ANSWER_NAMES = ("answer", "ground_truth", "solution")
_OF_VERLS_OWN_MODEL = ("reward_router_address", "reward_model_tokenizer")

_rewards: dict[str, "Reward"] = {}
_rewards_lock = threading.Lock()


class Reward(Judge):
    """Takes the arguments of `Judge`. Hand a framework the method that has its name."""

    def trl(
        self, prompts: Sequence[str | Chat], completions: Sequence[str | Chat], **columns: Any
    ) -> list[float]:
        """For `reward_funcs`. It reads the column `answer`, and `problem` if there is one."""
        problems = _first(columns, _PROBLEM_NAMES) or map(problem_in, prompts)
        answers = _first(columns, _ANSWER_NAMES) or [None] * len(prompts)
        rows = zip(problems, map(response_in, completions), answers, strict=True)
        judged = self([Attempt(*row) for row in rows])
        if log := columns.get("log_metric"):
            for name, value in _means(judged).items():
                log(f"steplabel/{name}", value)
        return [each.reward for each in judged]

    def verl(
        self,
        data_source: str,
        solution_str: str,
        ground_truth: object,
        extra_info: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> dict[str, float]:
        """verl does not pass the problem, so it must be in `extra_info`."""
        if not (problem := _first(extra_info or {}, _PROBLEM_NAMES)):
            raise ValueError(
                f"A row of {data_source} has no `problem` or `question` in its extra_info."
            )
        [judged] = self([Attempt(problem, solution_str, ground_truth)])
        return {"score": judged.reward, "acc": judged.outcome} | _means([judged])

    def openrlhf(
        self, queries: Sequence[str], prompts: Sequence[str], labels: Sequence[object], **_: Any
    ) -> dict[str, Any]:
        """OpenRLHF sends one query, and makes a tensor of `[rewards]`: so one gets a number."""
        rows = zip(queries, prompts, labels, strict=True)
        judged = self([Attempt(problem_in(p), response_after(p, q), a) for q, p, a in rows])
        # Its dynamic filter takes `scores` from 0 to 1, and drops groups that are all 0 or all 1.
        columns = {"rewards": [j.reward for j in judged], "scores": [j.outcome for j in judged]}
        reply = {name: each[0] if len(each) == 1 else each for name, each in columns.items()}
        return reply | {"extra_logs": _means(judged)}


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    **reward_kwargs: Any,
) -> dict[str, float]:
    """For verl, whose `reward_kwargs` are the arguments of `Reward`."""
    settings = {k: v for k, v in reward_kwargs.items() if k not in _OF_VERLS_OWN_MODEL}
    if not (settings.get("project") and settings.get("version")):
        raise ValueError(
            "Give `project` and `version` in reward_kwargs. Each of verl's workers would "
            "otherwise take whichever version was in use when it started."
        )
    with _rewards_lock:
        key = repr(sorted(settings.items()))
        reward = _rewards[key] = _rewards.get(key) or Reward(**settings)
    return reward.verl(data_source, solution_str, ground_truth, extra_info)


def _first(fields: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _means(judged: Sequence[Judged]) -> dict[str, float]:
    return {
        "process": fmean(each.process for each in judged),
        "outcome": fmean(each.outcome for each in judged),
        "unscored": fmean(each.is_unscored for each in judged),
        "ungraded": fmean(each.is_ungraded for each in judged),
    }
