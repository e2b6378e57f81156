"""Find the problem and the response in what a framework hands over."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Chat = Sequence[Mapping[str, Any]]

_USER_TURNS = re.compile(
    r"""
      <\|im_start\|>user\n (.*?) <\|im_end\|>                           # ChatML, as in Qwen
    | <\|start_header_id\|>user<\|end_header_id\|> (.*?) <\|eot_id\|>   # Llama 3
    | <start_of_turn>user\n (.*?) <end_of_turn>                         # Gemma
    | \[INST\] (.*?) \[/INST\]                                          # Mistral
    | <｜User｜> (.*?) <｜Assistant｜>                                    # DeepSeek
    """,
    re.DOTALL | re.VERBOSE,
)
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:bos|eos|pad|end_of_turn)>")


def problem_in(prompt: str | Chat) -> str:
    """Return the user's last turn, of a chat or of a chat template's text. Other text stays."""
    if not isinstance(prompt, str):
        return next((_text_of(each) for each in reversed(prompt) if each["role"] == "user"), "")
    turns = _USER_TURNS.findall(prompt)
    return "".join(turns[-1]).strip() if turns else prompt


def response_in(completion: str | Chat) -> str:
    if isinstance(completion, str):
        return completion
    return "\n\n".join(_text_of(each) for each in completion if each["role"] == "assistant")


def response_after(prompt: str, query: str) -> str:
    """OpenRLHF's query is the prompt and the response, decoded with their special tokens."""
    asked, whole = _SPECIAL_TOKEN.sub("", prompt), _SPECIAL_TOKEN.sub("", query)
    # Encoding and decoding can change the prompt's white space.
    marks = [match.end() for match in re.finditer(r"\S", whole)]
    letters = "".join(asked.split())
    if not "".join(whole.split()).startswith(letters):
        raise ValueError("A query does not begin with its prompt.")
    response = whole[marks[len(letters) - 1] :] if letters else whole
    # Some templates open the thinking themselves.
    return ("<think>" if letters.endswith("<think>") else "") + response.strip()


def _text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    thinking = message.get("reasoning_content") or message.get("thinking")
    return f"<think>\n{thinking}\n</think>\n\n{text}" if thinking else text
