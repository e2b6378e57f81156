"""Sample whole solutions to a problem, and grade them."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from inference.backends.protocol import Request, Sample, guessed_tokens
from inference.final_answer import final_answer
from inference.grading.quick import Verdict
from inference.labellers.probes import INSTRUCTION, graded
from inference.labellers.protocol import REPLY_TOKENS, Cost, Resources, request_with
from inference.prompts import without_chat_tokens

_USUAL_TOKENS = 500


class Sampling(Struct, forbid_unknown_fields=True):
    samples: Annotated[int, Meta(ge=1, le=1024, title="Solutions for each problem")] = 4
    max_tokens: Annotated[int, Meta(ge=1, le=131_072, title="Longest solution, in tokens")] = (
        REPLY_TOKENS
    )
    temperature: Annotated[float, Meta(ge=0, le=2, title="Temperature")] = 0.8
    top_p: Annotated[float, Meta(gt=0, le=1, title="Top p")] = 1.0
    seed: Annotated[int, Meta(ge=0, lt=2**31, title="Seed")] = 0
    keep_cut_off: Annotated[bool, Meta(title="Keep solutions that reach the token limit")] = False
    instruction: Annotated[
        str,
        Meta(max_length=20_000, description="The text that follows the problem. It may be empty."),
    ] = INSTRUCTION


class Solution(NamedTuple):
    text: str
    is_cut_off: bool
    # None where there is no reference answer.
    outcome: Verdict | None


async def solutions_to(
    problem: str, reference: str | None, settings: Sampling, resources: Resources
) -> list[Solution]:
    solutions = []
    for sample in await resources.sampler.draw(_request(problem, settings)):
        # One that was cut off has no answer, whatever number it had just reached.
        answer = None if sample.is_cut_off else final_answer(sample.text.rpartition("</think>")[2])
        outcome = await graded(resources.grader, answer, reference) if reference else None
        solutions.append(Solution(_whole(sample), sample.is_cut_off, outcome))
    return solutions


def cost(problem: str, settings: Sampling) -> Cost:
    prompt = guessed_tokens(_request(problem, settings).prompt)
    return Cost(
        requests=1,
        likely_tokens=prompt + settings.samples * min(_USUAL_TOKENS, settings.max_tokens),
        most_tokens=prompt + settings.samples * settings.max_tokens,
    )


def _request(problem: str, settings: Sampling) -> Request:
    prompt = f"{without_chat_tokens(problem.strip())}\n\n{settings.instruction}".strip()
    return replace(request_with(settings, prompt, settings.samples), top_p=settings.top_p)


def _whole(sample: Sample) -> str:
    thinking = sample.thinking.strip()
    return f"<think>\n{thinking}\n</think>\n\n{sample.text}" if thinking else sample.text
