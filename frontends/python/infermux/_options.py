"""Turns the keywords of `compile_model` into text for the library, which declares the options and checks them."""

import inspect
import operator
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _native
from ._errors import BadConfigError
from ._frames import Preprocess

_Function = TypeVar("_Function", bound=Callable[..., object])
# A keyword, the keys that lead to one value in its dictionaries, and that value as text.
Entry = tuple[str, list[str], str]


@dataclass(frozen=True, kw_only=True)
class Option:
    """Rust's `OptionInfo`."""

    key: str
    keyword: str
    method: str
    kind: str
    syntax: str
    default: str | None
    in_command: bool
    help: str
    details: str

    @property
    def python_default(self) -> str:
        if self.default is None:
            return "None"
        return f'"{self.default}"' if self.kind == "Choice" else self.default.title()

    @property
    def example(self) -> str:
        """What the keyword takes, for a person to read."""
        if self.kind == "Choice":
            return " | ".join(f'"{word}"' for word in self.syntax.split("|"))
        return KINDS[self.kind].example


@dataclass(frozen=True)
class Kind:
    """How one kind of option is written in Python. `depth` counts the dictionaries around a value."""

    annotation: str
    example: str
    to_text: Callable[[Any], str]
    depth: int = 0
    is_list: bool = False


def _setting(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _milliseconds(seconds: float) -> str:
    """The library refuses 0, which a user of C or of the command may mean as never. In Python it means at once."""
    return str(float(seconds) * 1e3 or sys.float_info.min)


OPTIONS = {fields["keyword"]: Option(**fields) for fields in _native.declared_options()}
KINDS = {
    "Switch": Kind("bool", "True | False", lambda value: _setting(bool(value))),
    "Choice": Kind("Literal", "word", str),
    "Number": Kind("float", "number", lambda number: str(float(number))),
    "Count": Kind("int", "count", lambda count: str(operator.index(count))),
    "Time": Kind("float", "seconds", _milliseconds),
    "Path": Kind("str | os.PathLike[str]", "path", os.fsdecode),
    "Paths": Kind("Sequence[str | os.PathLike[str]]", "[path]", os.fsdecode, is_list=True),
    "Names": Kind("Sequence[str]", "[name]", str.__str__, is_list=True),
    "Setting": Kind("Mapping[str, Mapping[str, object]]", "{device: {key: value}}", _setting, depth=2),
    "Pair": Kind("Mapping[str, str]", "{name: name}", str, depth=1),
    "Shapes": Kind(
        "Mapping[str, Sequence[int]]", "{input: shape}", lambda shape: str(list(map(operator.index, shape))), depth=1
    ),
    "Preprocess": Kind(
        "Mapping[str, str | Preprocess] | str | Preprocess", "{input: preset}", Preprocess._text, depth=1
    ),
}


def _flatten(option: Option, names: list[str], value: object) -> Iterator[Entry]:
    kind = KINDS[option.kind]
    if len(names) == kind.depth:
        try:
            if not kind.is_list:
                yield option.keyword, names, kind.to_text(value)
                return
            items: Iterable[Any] = [value] if isinstance(value, (str, bytes, os.PathLike)) else value  # type: ignore[assignment]
            # A name that is given apart may hold a comma.
            yield from ((option.keyword, [text] * (option.kind == "Names"), text) for text in map(kind.to_text, items))
        except (TypeError, ValueError):
            raise TypeError(f"{option.keyword} takes {option.example}, not {value!r}") from None
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flatten(option, [*names, name], inner)
    else:
        where = f'"{names[-1]}" has' if names else "it is"
        raise BadConfigError(f"{option.keyword} takes {option.example}, but {where} {value!r}")


def entries(keywords: Mapping[str, object]) -> list[Entry]:
    """None stands for an option's default."""
    for keyword in keywords.keys() - OPTIONS.keys():
        raise TypeError(f"compile_model() has no option {keyword!r}: its options are {', '.join(OPTIONS)}")
    given = ((OPTIONS[keyword], value) for keyword, value in keywords.items() if value is not None)
    return [entry for option, value in given for entry in _flatten(option, [], value)]


def with_help(function: _Function) -> _Function:
    """Adds the options to a function's docstring."""
    lines = ["Options:"]
    for option in OPTIONS.values():
        lines.append(f"    {option.keyword}={option.example} (default {option.python_default})")
        lines += textwrap.wrap(
            f"{option.help} {option.details}", 100, initial_indent=" " * 8, subsequent_indent=" " * 8
        )
    function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines])
    return function
