"""Arguments that commands share, and the flags that a Struct of options makes."""

from argparse import ArgumentTypeError, _ActionsContainer
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from annotate.errors import InvalidError
from annotate.formats.json_values import convert
from annotate.management.base import UsageError
from annotate.options import options_of

T = TypeVar("T")

_METAVARS = {int: "N", float: "X", str: "TEXT"}


def text(argument: str) -> str:
    """An argparse type that refuses bytes which the terminal's encoding could not read."""
    argument.encode()
    return argument


def add_flags(parser: _ActionsContainer, shape: type, besides: Collection[str] = ()) -> None:
    for option in options_of(shape):
        if option.name in besides:
            continue
        how: dict[str, Any] = {"action": "append"} if option.is_list else {}
        if option.default is False:
            how["action"] = "store_true"
        elif option.kind is bool or option.values:
            how["choices"] = option.values or ("true", "false")
        else:
            how |= {"type": text, "metavar": _METAVARS[option.kind]}
        default = str(option.default).lower() if option.kind is bool else option.default
        about = [option.description or option.title, option.default and f"default: {default}"]
        flag = f"--{option.name.replace('_', '-')}"
        parser.add_argument(flag, help="; ".join(filter(None, about)).replace("%", "%%"), **how)


def from_flags(options: dict[str, Any], shape: type[T]) -> T:
    given = {each.name: options[each.name] for each in options_of(shape) if options.get(each.name)}
    try:
        return convert(given, shape)
    except InvalidError as error:
        raise UsageError(str(error)) from None


def add_set_flag(parser: _ActionsContainer, about: str) -> None:
    parser.add_argument(
        "--set", metavar="KEY=VALUE", type=text, action="append", default=[], help=about
    )


def parse_setting(pair: str, from_files: Collection[str]) -> tuple[str, Any]:
    """Read KEY=VALUE. For the keys in `from_files` the value may be @FILE."""
    key, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(f"Cannot set “{pair}”. Write KEY=VALUE.")
    if key in from_files and value.startswith("@"):
        try:
            return key, Path(value[1:]).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InvalidError(f"Cannot read the {key}: {error}") from None
    return key, value


def model_for_workers(model: str, server: str | None) -> str:
    """A worker has another working folder, so a model's folder is named in full."""
    return str(Path(model).absolute()) if not server and Path(model).is_dir() else model


def share(argument: str) -> float:
    """An error limit."""
    from annotate.acceptance import pools

    number = float(argument.removesuffix("%"))
    number = round(number / 100, 12) if argument.endswith("%") else number
    if not pools.MIN_ERROR <= number < 1:
        raise ArgumentTypeError(f"give a share from {pools.MIN_ERROR} to below 1: 0.05, or 5%")
    return number
