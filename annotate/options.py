"""Describe the fields of a Struct of options, and turn it into a query string and back.

`management/arguments.py` makes flags from the same description, and `views/struct_forms.py`
form fields.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import urlencode

import msgspec
from django.utils.text import capfirst
from msgspec import Struct, inspect

from annotate.formats.json_values import convert

T = TypeVar("T")

_KINDS = {inspect.BoolType: bool, inspect.IntType: int, inspect.FloatType: float}


class Option(NamedTuple):
    name: str
    # bool, int, float or str. For a list, the type of its items.
    kind: type
    is_list: bool
    default: Any
    # The values of a Literal.
    values: tuple[str, ...]
    title: str
    description: str
    # The limits of a number. Each is allowed itself.
    minimum: float | None = None
    maximum: float | None = None

    @property
    def label(self) -> str:
        return self.title or capfirst(self.description or self.name.replace("_", " "))


def options_of(shape: type) -> list[Option]:
    """A Struct gives `title` and `description` in `Meta`, and a dataclass in `metadata`."""
    info = inspect.type_info(shape)
    assert isinstance(info, inspect.StructType | inspect.DataclassType)
    fields = dataclasses.fields(shape) if dataclasses.is_dataclass(shape) else ()
    metadata = {field.name: field.metadata for field in fields}
    return [_option(field, metadata.get(field.name, {})) for field in info.fields]


def from_query(query: Iterable[tuple[str, list[str]]], shape: type[T]) -> T:
    """An empty value, as a form sends it, counts as not given."""
    lists = _list_options(cast(type, shape))
    given = ((name, list(filter(None, values))) for name, values in query)
    return convert(
        {n: values if n in lists else values[-1] for n, values in given if values}, shape
    )


@cache
def _list_options(shape: type) -> frozenset[str]:
    return frozenset(each.name for each in options_of(shape) if each.is_list)


def as_query(options: Struct) -> str:
    given = msgspec.to_builtins(options).items()
    return urlencode(
        {n: str(v).lower() if isinstance(v, bool) else v for n, v in given}, doseq=True
    )


def _option(field: inspect.Field, metadata: Mapping[str, Any]) -> Option:
    parts, about = list(_parts(field.type)), dict(metadata)
    for part in parts:
        about |= getattr(part, "extra_json_schema", None) or {}
    numbers = (part for part in parts if isinstance(part, inspect.IntType | inspect.FloatType))
    limits = about.get("range") or next(((n.ge, n.le) for n in numbers), (None, None))
    return Option(
        name=field.encode_name,
        kind=next((_KINDS[type(part)] for part in parts if type(part) in _KINDS), str),
        is_list=any(isinstance(part, inspect.ListType) for part in parts),
        default=None if field.default is msgspec.NODEFAULT else field.default,
        values=tuple(str(v) for p in parts if isinstance(p, inspect.LiteralType) for v in p.values),
        title=about.get("title", ""),
        description=about.get("description", ""),
        minimum=limits[0],
        maximum=limits[1],
    )


def _parts(kind: inspect.Type) -> Iterator[inspect.Type]:
    """Yield the type and all those inside it."""
    yield kind
    if isinstance(kind, inspect.Metadata):
        yield from _parts(kind.type)
    elif isinstance(kind, inspect.ListType):
        yield from _parts(kind.item_type)
    elif isinstance(kind, inspect.UnionType):
        for each in kind.types:
            yield from _parts(each)
