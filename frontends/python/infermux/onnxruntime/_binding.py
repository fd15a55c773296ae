"""ONNX Runtime's `IOBinding`. A binding that infermux cannot run moves to ONNX Runtime itself, and stays there."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .._arrays import view
from .._errors import BadRequestError, Error, UnsupportedError
from .._model import Model
from . import _original, _providers
from ._described import NodeArg

if TYPE_CHECKING or _original.package is None:  # noqa: SIM108 - mypy follows only the statement
    _Base = object
else:
    _Base = _original.package.IOBinding

# By their numbers in ONNX, from 1.
_ELEMENTS = ("f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8")
# The method that made it, and its arguments after the name.
_Bound = tuple[str, tuple[Any, ...]]


def _refusal(message: object) -> Error:
    return _original.catchable(BadRequestError(str(message)), "RuntimeError")


def _held(bound: _Bound) -> Any:
    """An array or an `OrtValue`, or None for an output that has no buffer."""
    match bound:
        case _, (value,) if not _original.is_value(value) or _original.is_on_host(value):
            return value
        case _, ("cpu", _, _, _, None | 0):
            return None
        case _, ("cpu", _, element, shape, address) if not isinstance(element, int) or element <= len(_ELEMENTS):
            return view(None, address, shape, np.dtype(_ELEMENTS[element - 1] if isinstance(element, int) else element))
    raise UnsupportedError("a bound tensor is not in CPU memory, or has a type that NumPy lacks")


def _copied(bound: _Bound) -> _Bound:
    """The same input in memory of its own, if it is in CPU memory."""
    try:
        held = _held(bound)
    except UnsupportedError:
        return bound
    array = held.numpy() if _original.is_value(held) else held
    return ("bind_cpu_input", (array.copy(),)) if isinstance(array, np.ndarray) else bound


class _Outputs:
    """Stands for the `OrtValueVector` of ONNX Runtime's binding, which always shows the binding's latest outputs."""

    def __init__(self, binding: "IOBinding") -> None:
        self._binding = binding

    def __len__(self) -> int:
        return len(self._binding._outputs)

    def __getitem__(self, index: int) -> Any:
        return self._binding.get_outputs()[index]._get_c_value()

    def __iter__(self) -> Iterator[Any]:
        return (value._get_c_value() for value in self._binding.get_outputs())

    def __getattr__(self, name: str) -> Any:
        vector = _original.require("an OrtValue").capi._pybind_state.OrtValueVector()
        method = getattr(vector, name)
        for value in self:
            vector.push_back(value)
        return method


class _Native:
    """Stands for the `_iobinding` of ONNX Runtime's binding, from which libraries such as Optimum read the outputs."""

    def __init__(self, binding: "IOBinding") -> None:
        self.get_outputs = binding.get_outputs_as_ortvaluevector
        self.copy_outputs_to_cpu = binding.copy_outputs_to_cpu
        self.synchronize_inputs, self.synchronize_outputs = binding.synchronize_inputs, binding.synchronize_outputs
        self.clear_binding_inputs = binding.clear_binding_inputs
        self.clear_binding_outputs = binding.clear_binding_outputs


class _Session(Protocol):
    """What a binding needs of its `InferenceSession`."""

    _described: dict[str, NodeArg]

    @property
    def model(self) -> Model: ...
    def run(self, output_names: Sequence[str], input_feed: Mapping[str, Any], run_options: Any) -> list[Any]: ...
    def get_providers(self) -> list[str]: ...
    def _hand_over(self, why: object) -> Any: ...


class IOBinding(_Base):
    """From `InferenceSession.io_binding`, or from `onnxruntime.IOBinding(session)`."""

    def __init__(self, session: _Session) -> None:
        self._owner = _serving(session) or session
        self._inputs: dict[str, _Bound] = {}
        self._outputs: dict[str, _Bound] = {}
        # For outputs with no buffer: an array, or the `OrtValue` that the program has, which later runs write into.
        self._results: dict[str, Any] = {}
        # ONNX Runtime's own binding and session, once this binding has moved there.
        self._theirs: Any = None
        self._their_session: Any = None

    @property
    def _iobinding(self) -> _Native:
        return _Native(self)

    def _forward(self, method: str, *arguments: Any) -> None:
        if self._theirs:
            getattr(self._theirs, method)(*arguments)

    def _bind_input(self, name: str, method: str, *arguments: Any) -> None:
        if name not in self._owner._described:
            raise _refusal(self._owner.model._inputs.unknown(name))
        self._forward(method, name, *arguments)
        # A GPU's provider uploads an input when it is bound, so the program may reuse that memory before the run.
        is_uploaded = not self._theirs and self._owner.get_providers()[0] in _providers.WITH_OWN_MEMORY
        self._inputs[name] = _copied((method, arguments)) if is_uploaded else (method, arguments)

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        is_array = isinstance(arr_on_cpu, np.ndarray)
        self._bind_input(name, "bind_cpu_input", np.require(arr_on_cpu, None, ["C"]) if is_array else arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._bind_input(name, "bind_ortvalue_input", ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        if device_type == "cpu" and 0 in shape:
            empty = _held(("", (device_type, device_id, element_type, shape, 1))).copy()
            return self.bind_cpu_input(name, empty)
        self._bind_input(name, "bind_input", device_type, device_id, element_type, tuple(shape), buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr and (element_type is None or shape is None):
            raise ValueError(f'output "{name}" is given a buffer, and so needs its element_type and shape')
        sizes = None if shape is None else tuple(shape)
        self._bind_output(name, "bind_output", device_type, device_id, element_type, sizes, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bind_output(name, "bind_ortvalue_output", ortvalue)

    def _bind_output(self, name: str, method: str, *arguments: Any) -> None:
        self._forward(method, name, *arguments)
        self._outputs[name] = method, arguments
        self._results.pop(name, None)

    def synchronize_inputs(self) -> None:
        """Does nothing, since every run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Does nothing, since the outputs are ready when a run returns."""

    def get_outputs(self) -> list[Any]:
        if self._theirs:
            return list(self._theirs.get_outputs())
        return [self._value_of(name) for name in self._outputs]

    def _output(self, name: str) -> Any:
        """An array or an `OrtValue`. It is empty for an output that has no buffer, until the next run."""
        method, arguments = bound = self._outputs[name]
        held = arguments[0] if method == "bind_ortvalue_output" else _held(bound)
        return self._results.get(name, np.empty(0, np.float32)) if held is None else held

    def _value_of(self, name: str) -> Any:
        if _original.is_value(output := self._output(name)):
            return output
        if name not in self._results:
            return _original.require("an OrtValue").OrtValue.ortvalue_from_numpy(output)
        self._results[name] = _original.to_value(output)
        return self._results[name]

    def get_outputs_as_ortvaluevector(self) -> Any:
        return self._theirs.get_outputs_as_ortvaluevector() if self._theirs else _Outputs(self)

    def copy_outputs_to_cpu(self) -> list[Any]:
        if self._theirs:
            return list(self._theirs.copy_outputs_to_cpu())
        return [(it.numpy() if _original.is_value(it) else it).copy() for it in map(self._output, self._outputs)]

    def clear_binding_inputs(self) -> None:
        self._forward("clear_binding_inputs")
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._forward("clear_binding_outputs")
        self._outputs.clear()
        self._results.clear()

    def _run(self, options: Any) -> None:
        if not self._outputs:
            raise _refusal("no output is bound: call bind_output first")
        if self._theirs:
            return _run_theirs(self._their_session, self._theirs, options)
        try:
            feed = {name: _held(bound) for name, bound in self._inputs.items()}
            targets = {name: _held(bound) for name, bound in self._outputs.items()}
            self._check_support()
        except UnsupportedError as why:
            return self._move_to(self._owner._hand_over(why), options)
        try:
            results = self._owner.run(list(targets), feed, options)
        except Error as error:
            raise _original.catchable(error, "RuntimeError") from None
        for (name, target), result in zip(targets.items(), results, strict=True):
            given = self._results.get(name)
            if target is not None:
                _place(name, target, result)
            elif given is not None and _original.is_value(given) and tuple(given.shape()) == result.shape:
                _place(name, given, result)
            else:
                self._results[name] = result

    def _check_support(self) -> None:
        """Raises for what only ONNX Runtime can do, if it is installed."""
        if _original.package is None:
            return
        for spec in self._owner.model.outputs:
            if spec.name in self._outputs and spec.dtype.kind not in "biuf":
                raise UnsupportedError(f'the bound output "{spec.name}" is not a tensor of a numeric NumPy type')
        # ONNX Runtime needs only the inputs that a node reads.
        for spec in self._owner.model.inputs:
            if spec.name not in self._inputs:
                raise UnsupportedError(f'input "{spec.name}" is not bound')

    def _move_to(self, session: Any, options: Any) -> None:
        """Runs there, and stays only if that succeeds: the cause may be a mistake that the program then corrects."""
        theirs = session.io_binding()
        for name, (method, arguments) in [*self._inputs.items(), *self._outputs.items()]:
            getattr(theirs, method)(name, *arguments)
        # The values that the program already has must follow the later runs.
        for name, result in self._results.items():
            if _original.is_value(result):
                theirs.bind_ortvalue_output(name, result)
        _run_theirs(session, theirs, options)
        self._theirs, self._their_session, self._results = theirs, session, {}


def _run_theirs(session: Any, binding: Any, options: Any) -> None:
    binding.synchronize_inputs()
    session.run_with_iobinding(binding, options)
    binding.synchronize_outputs()


def _serving(session: Any) -> _Session | None:
    """infermux's session: this one, or the one that serves it under `install`. None if ONNX Runtime serves it."""
    served = getattr(session, "_infermux", None) or session
    return served if hasattr(type(served), "_hand_over") else None


def _new_binding(cls: type, session: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """ONNX Runtime's constructor would load the model again, and the binding's runs would bypass infermux."""
    return object.__new__(IOBinding if cls is _Base and _serving(session) else cls)


if _original.package:
    _original.package.IOBinding.__new__ = staticmethod(_new_binding)


def _place(name: str, target: Any, result: Any) -> None:
    held = target.numpy() if _original.is_value(target) else target
    if (held.shape, held.dtype) != (result.shape, result.dtype):
        raise _refusal(
            f'output "{name}" is {result.dtype} {list(result.shape)}, but is bound as {held.dtype} {list(held.shape)}'
        )
    if result.size:
        (_original.memory_of(target, result.dtype) if _original.is_value(target) else target)[...] = result
