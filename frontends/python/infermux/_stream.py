"""A live source. Each has a bounded share of the model's one queue, so none can starve another."""

import asyncio
from collections.abc import Iterator
from typing import Any

from . import _loop, _native
from ._errors import BadConfigError, BadRequestError, Error
from ._request import Request
from ._result import Result, result_or_error
from ._spec import Ports


class Stream:
    """From `Model.stream`. One thread sends frames, and another iterates over `(number, result)`, in order.

    With `async for`, one thread can collect from any number of streams.

    A frame that failed comes out as its `Error`, and costs only itself.
    """

    def __init__(self, model: _native.Model, inputs: Ports, outputs: Ports, overflow: str) -> None:
        if overflow not in ("wait", "keep-newest"):
            raise BadConfigError(f"there is no overflow mode {overflow!r}: choose wait or keep-newest")
        self._model, self._inputs, self._outputs = model, inputs, outputs
        self._handle = _native.Stream(model, overflow == "keep-newest")
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def dropped(self) -> int:
        """How many frames have given way to newer ones."""
        return self._handle.dropped()

    def send(self, inputs: Any, tag: Any = None) -> int:
        """Starts the next frame, from inputs or from a filled `Request`, and returns its number, counting from 0.

        `tag` is any value of yours, such as a timestamp or the frame itself. It comes back as `result.tag`, and is let
        go if the frame is dropped.
        """
        self._handle.wait_for_room()
        if isinstance(inputs, Request):
            return self._handle.send_now(inputs._seal(), tag)
        request = Request(self._model.request(None), self._inputs, self._outputs)
        return self._handle.send_now(request._fill(inputs), tag)

    def _opened(self, number: int, tag: Any, outcome: _native.Answer | Error) -> tuple[int, Result | Error]:
        result = result_or_error(outcome, self._outputs)
        if isinstance(result, Result):
            result._tag = tag
        else:
            result.tag = tag
        return number, result

    def __iter__(self) -> Iterator[tuple[int, Result | Error]]:
        """It ends once the stream is closed, and every frame has come out."""
        while frame := self._handle.next():
            yield self._opened(*frame)

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> tuple[int, Result | Error]:
        """Cancelling it loses no frame."""
        if self._loop and self._loop.is_running() and self._loop is not asyncio.get_running_loop():
            raise BadRequestError("the stream is being read on another event loop: read it on one loop at a time")
        self._loop = asyncio.get_running_loop()
        # A stream that always has a result ready would otherwise keep the event loop to itself.
        await asyncio.sleep(0)
        (frame,) = await _loop.until(self._handle.poll, id(self))
        if frame is None:
            raise StopAsyncIteration
        return self._opened(*frame)

    def close(self) -> None:
        """Takes no more frames. Those that were sent still come out."""
        self._handle.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
