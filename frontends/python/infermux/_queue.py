import contextlib
import inspect
import math
import threading
from collections.abc import Callable
from typing import Any

from . import _exit, _native
from ._errors import BadConfigError, BadRequestError, CancelledError, Error, ForkedError
from ._log import logger
from ._model import Model
from ._result import Result

_IDLE_SECONDS = 1.0
_SECONDS_AT_EXIT = 5.0


class AsyncInferQueue:
    """Keeps up to `jobs` requests in flight, and calls a function as each request ends.

    With `jobs=0`, the limit follows `model.depth`. Each callback has its own thread, so it may be slow, and may run or
    start other requests.

    If a callback raises an exception, or a request fails and there is no `on_error`, the next `start_async` or
    `wait_all` raises that error. Further errors until then are logged, as is an error that no call collects.
    """

    def __init__(self, model: Model, jobs: int = 0) -> None:
        if jobs < 0:
            raise BadConfigError(f"jobs must be 0 or more, not {jobs}")
        self._model, self._handle = model, _native.Queue(model._handle, jobs or None)
        self._callback: Callable[[Result, Any], object] | None = None
        self._on_error: Callable[[Error, Any], object] | None = None
        self._lock = threading.RLock()
        # Those that call back. There is one for each place that is taken, so no callback waits for another.
        self._threads: set[int | None] = set()
        self._failure: BaseException | None = None
        _exit.queues.add(self)

    def set_callback(
        self, callback: Callable[[Result, Any], object], on_error: Callable[[Error, Any], object] | None = None
    ) -> None:
        """Each request will end in one call: `callback(result, userdata)`, or `on_error(error, userdata)`."""
        if any(map(inspect.iscoroutinefunction, (callback, on_error))):
            raise BadConfigError(
                "the callback cannot be `async def`, since nothing would await it: use model.infer_async"
            )
        self._callback, self._on_error = callback, on_error

    def __len__(self) -> int:
        return self._handle.limit()

    def is_ready(self) -> bool:
        """Whether `start_async` has room for another request."""
        return self._handle.taken() < len(self)

    def start_async(self, inputs: Any, userdata: Any = None) -> None:
        """Waits for room in the queue, and starts a request. If this call raises, no request was started."""
        # A callback that waited for room could be waiting for itself.
        is_callback = threading.get_ident() in self._threads
        with self._handle.reserve_now() if is_callback else self._handle.reserve() as place:
            with self._lock:
                if not is_callback:
                    self._raise_failure()
                if len(self._threads) < self._handle.taken():
                    (thread := threading.Thread(target=self._serve, name="infermux-callback", daemon=True)).start()
                    self._threads.add(thread.ident)
            place.start(self._model.request()._fill(inputs), userdata)

    def wait_all(self) -> None:
        """Waits until every request has ended, and its callback has returned."""
        if threading.get_ident() in self._threads:
            raise BadRequestError("a callback cannot call wait_all, which would wait for that callback")
        self._handle.wait_until_empty(math.inf)
        self._raise_failure()

    def _raise_failure(self) -> None:
        with self._lock:
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _serve(self) -> None:
        # Ctrl-C may have kept its starter from adding it.
        with self._lock:
            self._threads.add(threading.get_ident())
        while self._finish_one() or self._is_needed():
            pass

    def _is_needed(self) -> bool:
        with self._lock:
            if len(self._threads) <= self._handle.taken():
                return True
            self._threads.remove(threading.get_ident())
            return False

    def _finish_one(self) -> bool:
        if (ended := self._handle.next(_IDLE_SECONDS)) is None:
            return False
        userdata, outcome, place = ended
        with place:
            try:
                self._call_back(outcome, userdata)
            except BaseException as failure:
                self._keep(failure)
        return True

    def _call_back(self, outcome: _native.Answer | Error, userdata: Any) -> None:
        if isinstance(outcome, Error):
            if self._on_error is None:
                raise outcome
            self._on_error(outcome, userdata)
        elif self._callback is not None:
            self._callback(Result(outcome, self._model._outputs), userdata)

    def _keep(self, failure: BaseException) -> None:
        if _exit.has_begun and isinstance(failure, CancelledError):
            return
        with self._lock:
            if self._failure is None:
                self._failure = failure
                return
        _report(failure)

    def _finish_for_exit(self) -> None:
        with contextlib.suppress(ForkedError):
            self._handle.wait_until_empty(_SECONDS_AT_EXIT)
            self.__del__()

    def __del__(self) -> None:
        failure, self._failure = getattr(self, "_failure", None), None
        if failure is not None:
            _report(failure)


def _report(failure: BaseException) -> None:
    logger.error("a request of an AsyncInferQueue, or its callback, failed", exc_info=failure)
