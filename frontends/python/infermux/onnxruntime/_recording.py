"""Notes what a program adds to ONNX Runtime's options, which have no way to read it back."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

# A method's name, and its arguments.
Call = tuple[str, tuple[Any, ...]]

_ADDING = ("add_", "register_", "set_")
_calls: weakref.WeakKeyDictionary[object, list[Call]] = weakref.WeakKeyDictionary()
is_seeded = False


def calls_on(options: object) -> list[Call] | None:
    """None for options that were made before infermux was imported."""
    return _calls.get(options)


def copy_of(options: Any) -> Any:
    """A copy of `SessionOptions`. Options whose calls are not known cannot be copied, and are returned as they are."""
    if options is None or (calls := calls_on(options)) is None:
        return options
    kind = next(kind for kind in type(options).__mro__ if kind.__module__.startswith("onnxruntime.capi"))
    copy = kind()
    for name, member in vars(kind).items():
        if isinstance(member, property) and member.fset:
            setattr(copy, name, getattr(options, name))
    for method, arguments in calls:
        getattr(copy, method)(*arguments)
    return copy


def _noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def note(self: object, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        if name == "__init__":
            _calls[self] = []
        elif self in _calls or name == "add_active_adapter":
            _calls.setdefault(self, []).append((name, (*arguments, *keywords.values())))
        return result

    return note


def _noting_seed(set_seed: Callable[[int], None]) -> Callable[[int], None]:
    @functools.wraps(set_seed)
    def note(seed: int) -> None:
        global is_seeded
        set_seed(seed)
        is_seeded = True

    return note


def watch(onnxruntime: Any) -> None:
    onnxruntime.set_seed = _noting_seed(onnxruntime.set_seed)
    session, run = onnxruntime.SessionOptions, onnxruntime.RunOptions
    watched = [(session, name) for name in vars(session) if name.startswith(_ADDING) or name == "__init__"]
    watched += [(run, name) for name in vars(run) if name == "add_active_adapter"]
    for owner, name in watched:
        setattr(owner, name, _noting(name, getattr(owner, name)))
