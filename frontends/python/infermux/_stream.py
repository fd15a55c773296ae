"""A live source. Each has a bounded share of the model's one queue, so none can starve another."""

from collections.abc import Iterator
from typing import Any

from . import _native
from ._errors import BadConfigError, Error
from ._request import Request
from ._result import Result, result_or_error
from ._spec import Ports


class Stream:
    """From `Model.stream`. One thread sends frames, and another iterates over `(number, result)`, in order.

    A frame that failed comes out as its `Error`, and costs only itself.
    """

    def __init__(self, model: _native.Model, inputs: Ports, outputs: Ports, overflow: str) -> None:
        if overflow not in ("wait", "keep-newest"):
            raise BadConfigError(f"there is no overflow {overflow!r}: choose wait or keep-newest")
        self._model, self._inputs, self._outputs = model, inputs, outputs
        self._handle = _native.Stream(model, overflow == "keep-newest")

    @property
    def dropped(self) -> int:
        """How many frames have given way to newer ones."""
        return self._handle.dropped()

    def send(self, inputs: Any) -> int:
        """Starts the next frame, from inputs or from a filled `Request`, and returns its number, counting from 0."""
        self._handle.wait_for_room()
        if isinstance(inputs, Request):
            return self._handle.send_now(inputs._seal())
        return self._handle.send_now(Request(self._model.request(None), self._inputs, self._outputs)._fill(inputs))

    def __iter__(self) -> Iterator[tuple[int, Result | Error]]:
        """It ends once the stream is closed, and every frame has come out."""
        while frame := self._handle.next():
            yield frame[0], result_or_error(frame[1], self._outputs)

    def close(self) -> None:
        """Takes no more frames. Those that were sent still come out."""
        self._handle.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
