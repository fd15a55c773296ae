"""Stops the devices before the interpreter ends, since a vendor's library can crash if it is unloaded in mid-run."""

import atexit
import weakref
from typing import Protocol

from . import _log, _native
from ._errors import ForkedError


class _HasCallbacks(Protocol):
    def _finish_for_exit(self) -> None: ...


models: weakref.WeakSet[_native.Model] = weakref.WeakSet()
queues: weakref.WeakSet[_HasCallbacks] = weakref.WeakSet()
has_begun = False


@atexit.register
def _stop() -> None:
    global has_begun
    has_begun = True
    for model in list(models):
        model.close()
    for queue in list(queues):
        queue._finish_for_exit()
    _log.close()
    _native.prepare_exit(any(map(_is_compiling, list(models))))


def _is_compiling(model: _native.Model) -> bool:
    try:
        return any(device["state"] == "compiling" for device in model.stats()["devices"])
    except ForkedError:
        return False
