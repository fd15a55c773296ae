"""A request that is being filled, and one in flight.

A traceback keeps its frames' variables, and a native request keeps a lease. So no function here that can raise has one
in a variable: an application that collects exceptions would run out of requests.
"""

import math
from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _arrays, _dlpack, _frames, _loop, _native
from ._arrays import Array
from ._errors import BadRequestError, Error
from ._result import Result
from ._spec import Key, Ports


class Request:
    """A request that is being filled, from `Model.request`."""

    __slots__ = ("_handle", "_inputs", "_lent", "_on_device", "_outputs")

    def __init__(self, handle: _native.Request, inputs: Ports, outputs: Ports) -> None:
        self._handle: _native.Request | None = handle
        self._inputs, self._outputs = inputs, outputs
        self._lent: list[Array] = []
        self._on_device: tuple[int, ...] = ()

    def _open(self) -> _native.Request:
        if self._handle is None:
            raise BadRequestError("this request has been started: get another from model.request()")
        return self._handle

    def _lend(self, index: int, shape: Sequence[int], *, zero: bool, for_copy: bool) -> Array:
        address = self._open().lend(index, shape, zero, for_copy)
        return _arrays.view(self._open(), address, shape, self._inputs.specs[index].dtype)

    def input(self, input: Key = 0, shape: Sequence[int] | None = None, *, zero: bool = True) -> Array:
        """The device's own buffer for an input, to be filled in place. A dynamic input needs its `shape`.

        It starts as zeros. `zero=False` skips that, for a caller that writes all of it: it then holds an earlier
        request's input. Asking again gives the same buffer, with what has been written to it.

        `start` makes it read-only. While it lives, its memory is lent to no other request.
        """
        index = self._inputs.find(input)
        spec = self._inputs.specs[index]
        if spec.dtype.hasobject:
            raise BadRequestError(f'input "{spec.name}" holds strings, which cannot be lent: use set_input')
        if shape is None:
            shape = [size for size in spec.shape or () if isinstance(size, int)]
            if tuple(shape) != spec.shape:
                raise BadRequestError(f'input "{spec.name}" is dynamic, {spec.shape}: give its shape')
        elif any(size < 0 for size in shape):
            raise BadRequestError(f'input "{spec.name}" cannot have the shape {list(shape)}')
        self._lent.append(self._lend(index, shape, zero=zero, for_copy=False))
        return self._lent[-1]

    def set_input(self, input: Key, value: Any) -> None:
        """Copies an array into the device's buffer, preprocesses a frame there, or uses a CUDA tensor where it lies."""
        index = self._inputs.find(input)
        spec = self._inputs.specs[index]
        if color := self._inputs.colors.get(index):
            return self._open().set_frame(index, color, *_frames.planes(value, color, spec.name))
        if type(value) is not np.ndarray or value.dtype != spec.dtype:
            if tensor := _dlpack.on_device(value):
                return self._open().set_device_input(index, tensor)
            value = _arrays.fit(value, spec, self._inputs.model)
        shape = _arrays.batched(value.shape, spec)
        if spec.dtype.hasobject:
            self._open().set_strings(index, shape, _arrays.strings(value, spec))
        else:
            self._lend(index, shape, zero=False, for_copy=True)[...] = value

    def keep_on_device(self, output: Key = 0) -> None:
        """Leaves an output in the memory of the GPU that computes it, as a `DeviceTensor`."""
        index = self._outputs.find(output)
        self._open().keep_on_device(index)
        self._on_device += (index,)

    def set_deadline(self, seconds: float) -> None:
        """Makes it fail with `ExpiredError` if it has not finished this long after its start."""
        self._open().set_deadline(seconds)

    def start(self) -> "Pending":
        """Starts it. Whatever goes wrong from here on arrives through the `Pending`."""
        pending = self._hand_over()
        pending._open().start()
        return pending

    def _hand_over(self) -> "Pending":
        pending = Pending(self._open(), self._outputs, self._on_device)
        self._handle = None
        while self._lent:
            self._lent.pop().flags.writeable = False
        return pending

    def _fill(self, inputs: Any) -> "Request":
        """Sets all the inputs, or else gives the lease back."""
        count = self._inputs.required
        try:
            if type(inputs) is np.ndarray and count == 1:
                self.set_input(0, inputs)
            elif isinstance(inputs, Mapping):
                for key, value in inputs.items():
                    self.set_input(key, value)
            elif _is_list_of_inputs(inputs, count):
                for index, value in enumerate(inputs):
                    self.set_input(index, value)
            elif count == 1:
                self.set_input(0, inputs)
            else:
                names = ", ".join(f'"{spec.name}"' for spec in self._inputs.specs[:count])
                raise BadRequestError(f"{self._inputs.model} takes {count} inputs, as a dict or a list: {names}")
        except BaseException:
            self._handle = None
            raise
        return self


def _is_list_of_inputs(inputs: Any, count: int) -> bool:
    """For a model with one input, a list of plain numbers is that input's elements."""
    if not isinstance(inputs, (list, tuple)) or len(inputs) != count:
        return False
    return count != 1 or hasattr(inputs[0], "__dlpack__")


class Pending:
    """A request in flight. Wait for it, or await it on one event loop. Dropping it discards the result."""

    __slots__ = ("_handle", "_on_device", "_outcome", "_outputs")

    def __init__(self, handle: _native.Request, outputs: Ports, on_device: Collection[int]) -> None:
        # Any thread may end it, so each use takes the handle at one stroke.
        self._handle: _native.Request | _Ended = handle
        self._outputs, self._on_device = outputs, on_device
        self._outcome: list[Result | Error] = []

    def _open(self) -> _native.Request:
        assert isinstance(self._handle, _native.Request)
        return self._handle

    def _start_in_place_of(self, older: "Pending") -> bool:
        """Returns whether `older` was still waiting for a device, and so has been cancelled."""
        if isinstance(handle := older._handle, _native.Request):
            return self._open().start_in_place_of(handle)
        self._open().start()
        return False

    def done(self) -> bool:
        """Whether it has ended, so that `wait` will not block."""
        return self._handle.wait(0.0)

    def cancel(self) -> None:
        """Ends it with `CancelledError` at once, unless it has ended. If it is still queued, it never runs."""
        self._handle.cancel()

    def wait(self, timeout: float | None = None) -> Result:
        """Its result. After `timeout` seconds it raises `TimeoutError`, and the request runs on."""
        if not self._handle.wait(math.inf if timeout is None else timeout):
            raise TimeoutError(f"the request has not ended after {timeout} s")
        try:
            if answer := self._handle.answer():
                self._outcome.append(Result(answer, self._outputs, self._on_device))
        except Error as error:
            self._outcome.append(error)
        self._handle = _ENDED
        if isinstance(self._outcome[0], Error):
            raise self._outcome[0]
        return self._outcome[0]

    def __await__(self) -> Generator[Any, None, Result]:
        yield from _loop.until(lambda inbox, token: self._handle.poll(inbox, token), id(self)).__await__()
        return self.wait()

    def _abandon(self) -> None:
        self.cancel()
        self._handle = _ENDED


class _Ended:
    """Takes the place of a native request that has been given back."""

    def wait(self, seconds: float) -> bool:
        return True

    def poll(self, inbox: _native.Inbox, token: int) -> bool:
        return True

    def cancel(self) -> None:
        pass

    def answer(self) -> None:
        pass


_ENDED = _Ended()
