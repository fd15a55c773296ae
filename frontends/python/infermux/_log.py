"""Hands the native module's log to the `infermux` logger."""

import logging
import os
import socket
import threading

from . import _native

logger = logging.getLogger("infermux")

_MAX_BYTES = 16 << 10

_lock = threading.RLock()
_source: socket.socket | None = None


def _name_the_source(record: logging.LogRecord) -> bool:
    """Where a program has no handler, `logging` prints the bare message, which would not say who wrote it."""
    if not logger.hasHandlers():
        record.msg = f"infermux: {record.msg}"
    return True


logger.addFilter(_name_the_source)


def listen() -> None:
    """Starts to forward the log, and takes note of the logger's level."""
    global _source
    with _lock:
        if _source is None:
            _source = socket.socket(fileno=_native.open_log())
            # A default timeout of the application's would otherwise apply to it.
            _source.settimeout(None)
            threading.Thread(target=_forward, args=(_source,), name="infermux-log", daemon=True).start()
        _native.set_debug(logger.isEnabledFor(logging.DEBUG))


def flush() -> None:
    with _lock:
        while _source is not None:
            try:
                line = _source.recv(_MAX_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            logger.log(line[0], "%s", line[1:].decode(errors="replace"))


def close() -> None:
    """A daemon thread must not be writing to a stream while the interpreter closes it."""
    global _source
    with _lock:
        flush()
        _source = None


def _forward(source: socket.socket) -> None:
    while source is _source:
        source.recv(1, socket.MSG_PEEK)
        flush()


def _forget_parent() -> None:
    global _lock, _source
    _lock, _source = threading.RLock(), None


os.register_at_fork(after_in_child=_forget_parent)
