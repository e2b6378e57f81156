"""What the trace browser, its actions and the exports choose traces by."""

from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from annotate.formats.records import Split
from inference.grading import Verdict

Status = Literal[
    "unlabelled",
    "begun",
    "labelled",
    "in_review",
    "gold",
    "bad_problem",
    "bad_split",
    "empty",
    "archived",
    "any",
]
RatingFilter = Literal["incorrect", "sound", "neutral", "flagged", "marked"]
_Text = Annotated[str, Meta(max_length=500, pattern=r"^[^\x00\ud800-\udfff]*$")]


class Filter(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A trace must meet every condition. With no `status`, archived traces are left out."""

    search: Annotated[
        _Text, Meta(description="words in the problem or steps, or an id; quote a phrase")
    ] = ""
    status: Annotated[Status | None, Meta(description="default: all but the archived")] = None
    outcome: Annotated[Verdict | None, Meta(description="of the final answer")] = None
    rating: Annotated[RatingFilter | None, Meta(description="what the label holds")] = None
    annotator: Annotated[_Text, Meta(description="a username, or a name from a file")] = ""
    source: Annotated[
        _Text, Meta(description="of the label, human, assisted or machine; or the name of a run")
    ] = ""
    disagrees: Annotated[
        bool, Meta(description="people and a machine differ on whether a step is incorrect")
    ] = False
    split: Annotated[Split | None, Meta(description="only this split")] = None
    meta: Annotated[
        list[_Text], Meta(max_length=20, description="KEY=VALUE, or KEY; dots go into objects")
    ] = []
    trace: Annotated[list[_Text], Meta(max_length=1000, description="a trace_id")] = []

    @classmethod
    def within(cls, larger: "Filter") -> Self:
        """Take the conditions out of options that hold more."""
        return cls(**{name: getattr(larger, name) for name in cls.__struct_fields__})

    def __bool__(self) -> bool:
        return bool(msgspec.to_builtins(self))
