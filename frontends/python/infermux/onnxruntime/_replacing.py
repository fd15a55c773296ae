"""Changes ONNX Runtime's own class in place, so that names and subclasses from before `install` are served too."""

import functools
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._log import logger
from . import _importing, _their_class
from ._described import name_of

_SERVED = (
    *("run", "run_async", "run_with_ort_values", "run_with_iobinding", "io_binding", "end_profiling"),
    *("get_inputs", "get_outputs", "get_overridable_initializers", "get_modelmeta", "get_session_options"),
    *("get_providers", "get_provider_options"),
)
# Subclasses find these in the instance's own dictionary.
_ATTRIBUTES = ("_model_path", "_model_bytes", "_sess_options")

_is_installed = False


def install() -> None:
    global _is_installed
    if not _is_installed:
        _is_installed = True
        _importing.when_imported(_replace)
        _reach_spawned_children()


def _replace(onnxruntime: ModuleType) -> None:
    theirs = _their_class.class_in(onnxruntime)
    _their_class.original_init = initialise = theirs.__init__

    @functools.wraps(initialise)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        self._infermux = None
        try:
            # Not before now, since that module needs ONNX Runtime's package whole.
            from ._session import InferenceSession, announce

            if type(self)._create_inference_session is not theirs._create_inference_session:
                raise NotImplementedError("the session's class overrides _create_inference_session")
            served = InferenceSession._in_place_of(*arguments, **keywords)
        except Exception as error:
            why = str(error)
        else:
            self._infermux = served
            vars(self).update({name: getattr(served, name) for name in _ATTRIBUTES})
            return announce(served)
        # If the fault is the program's, this raises just what it would have got.
        initialise(self, *arguments, **keywords)
        _warn(self, why)

    def __getattr__(self: Any, name: str) -> Any:
        if self._infermux is None or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._infermux, name)

    def set_providers(self: Any, *arguments: Any, **keywords: Any) -> None:
        if (served := self._infermux) is None:
            return their_set_providers(self, *arguments, **keywords)
        try:
            served.set_providers(*arguments, **keywords)
            return
        except Exception as error:
            why = str(error)
        with served._plan.source.unchanged() as source:
            replacement = theirs.__new__(theirs)
            initialise(replacement, source, served._sess_options_initial, *arguments, **keywords)
        vars(self).update(vars(replacement), _infermux=None)
        _warn(served, why)

    their_set_providers: Callable[..., None] = theirs.set_providers
    theirs.set_providers = functools.wraps(their_set_providers)(set_providers)
    theirs._infermux, theirs.__init__, theirs.__getattr__ = None, __init__, __getattr__
    for name in _SERVED:
        setattr(theirs, name, _dispatching(name, getattr(theirs, name)))


def _warn(session: Any, why: str) -> None:
    logger.warning("%s runs on ONNX Runtime itself, not on infermux: %s", name_of(session._model_path), why)


def _dispatching(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def dispatch(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if (served := self._infermux) is None:
            return original(self, *arguments, **keywords)
        return getattr(served, name)(*arguments, **keywords)

    return dispatch


class _Installer:
    """Installs itself in whoever unpickles it. A child does that before it has its parent's `sys.path`."""

    def __reduce__(self) -> tuple[Any, ...]:
        folder = str(Path(__file__).parents[2])
        return exec, (f"import sys; sys.path.append({folder!r}); import infermux; infermux.onnxruntime.install()", {})


def _reach_spawned_children() -> None:
    """What a child is sent first is unpickled before the program's main module is imported there."""
    import multiprocessing.spawn

    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"infermux": _Installer()}
