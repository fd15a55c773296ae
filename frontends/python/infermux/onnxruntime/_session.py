import abc
import contextlib
import copy
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from .. import _exit, _native
from .._errors import BadRequestError, CancelledError, Error, ForkedError, UnsupportedError
from .._log import logger
from .._model import Model
from .._result import _opened
from . import _feeds, _original, _providers, _recording
from ._binding import IOBinding
from ._described import ModelMetadata, NodeArg, name_of
from ._plan import Plan
from ._source import Source
from ._their_class import class_in

if TYPE_CHECKING or _original.package is None:  # noqa: SIM108 - mypy follows only the statement
    _Base = object
else:
    _Base = class_in(_original.package)

# How many of a session's `run_async` calls are in flight at once. The others wait their turn.
_ASYNC_THREADS = 64
# The attributes of ONNX Runtime's session that its other methods, and some libraries, reach for.
_THEIRS = ("_sess", "_input_meminfos", "_output_meminfos", "_input_epdevices", "_profiling_start_time_ns")
# The start of ONNX Runtime's message for a node that failed.
_NODE_FAILED = "Non-zero status code"

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class _Kind(abc.ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        """Under `install`, a session of ONNX Runtime's class counts too, if infermux serves it."""
        served = getattr(instance, "_infermux", None) if isinstance(instance, _Base) else None
        return super().__instancecheck__(served or instance) or super().__instancecheck__(instance)


class InferenceSession(_Base, metaclass=_Kind):
    """A replacement for `onnxruntime.InferenceSession`.

    It runs on the devices that `providers` name, or on every device if they name none. It also takes `devices`, and the
    other options of `compile_model`, as keywords.
    """

    __module__ = "infermux"

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        source = Source(path_or_bytes)
        try:
            self._open(Plan(source, sess_options, providers, provider_options, kwargs, can_hand_over=False))
        except Error as error:
            raise _original.catchable(error) from None

    @classmethod
    def _in_place_of(
        cls,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> "InferenceSession":
        """A session for `install`, which passes what infermux cannot do to ONNX Runtime itself."""
        session = cls.__new__(cls)
        session._open(
            Plan(Source(path_or_bytes), sess_options, providers, provider_options, kwargs, can_hand_over=True)
        )
        return session

    def _open(self, plan: Plan) -> None:
        model = plan.compile()
        self._plan, self._theirs, self._warned = plan, None, set[str]()
        self._describe(model)
        self._adopt(model)
        self._model_path, self._model_bytes = plan.source.path, plan.source.contents
        self._sess_options, self._sess_options_initial = plan.sess_options, plan.given_options
        self._enable_fallback, self._from_model_package, self._fallback_providers = True, False, [_providers.CPU]
        self._captured_graph_bindings: dict[int, object] = {}
        self._provider_options = _providers.in_use(plan.providers, (device.name for device in model.stats().devices))
        self._providers = list(self._provider_options)

    def _describe(self, model: Model) -> None:
        plan, handle = self._plan, model._handle

        @functools.cache
        def inferred() -> dict[str, Any]:
            with contextlib.suppress(Exception):
                return plan.infer_outputs()
            return {}

        inputs = {name: (dtype, shape) for name, dtype, shape, _ in [*handle.inputs(), *handle.optional_inputs()]}
        sizes: dict[Any, Any] = plan.options.dimensions
        shapes: dict[str, Any] = {
            name: shape and [sizes.get(size, size) for size in shape] for name, (_, shape) in inputs.items()
        }
        if plan.options.has_denotations:
            shapes |= {each.name: each.shape for each in plan.open_theirs().get_inputs()}
        self._described = {name: NodeArg(name, dtype, shapes[name]) for name, (dtype, _) in inputs.items()}
        # Only ONNX Runtime's own engine knows of the dimensions that were fixed.
        self._checks_in_python = any(shapes[name] != shape for name, (_, shape) in inputs.items())
        self._checks_in_python |= bool(model._inputs.colors)
        self._inputs_meta = list(self._described.values())[: len(model.inputs)]
        self._overridable_initializers = list(self._described.values())[len(model.inputs) :]
        self._outputs_meta = [NodeArg(*spec[:3], lambda name: inferred().get(name)) for spec in handle.outputs()]
        self._indices = {spec.name: index for index, spec in enumerate(model.outputs)}
        self._all = tuple(range(len(model.outputs)))

    def _adopt(self, model: Model) -> None:
        inputs, outputs = [(spec.name, spec.dtype) for spec in model.inputs], [spec.dtype for spec in model.outputs]
        self._model, self._handle = model, _native.Session(model._handle, inputs, outputs, _opened)
        self._process = os.getpid()

    @property
    def model(self) -> Model:
        """The `Model` that serves this session. A forked child compiles its own, when it first needs it."""
        if self._process != os.getpid():
            with _lock:
                if self._process != os.getpid():
                    self._adopt(self._plan.compile())
        return self._model

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs of these names, or all of them. The arrays are the caller's, to keep and to change."""
        wanted = self._find(output_names) if output_names else self._all
        # At exit the devices are stopped. Daemon threads get an error, since they could be ended in mid-run.
        if _exit.has_begun and _original.package and threading.current_thread() is threading.main_thread():
            return self._run_theirs("Python is exiting", wanted, input_feed, run_options)
        if run_options is None and not self._checks_in_python:
            try:
                if (outputs := self._handle.run(wanted, input_feed, None)) is not None:
                    return outputs
            except ForkedError:
                pass
            except Error as error:
                return self._recover(error, wanted, input_feed, None)
        try:
            return self._convert_and_run(wanted, input_feed, run_options)
        except Error as error:
            return self._recover(error, wanted, input_feed, run_options)

    def _find(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, such as [{names!r}]")
        try:
            return [self._indices[name] for name in names]
        except KeyError as unknown:
            raise _feeds.invalid(self._model._outputs.unknown(unknown.args[0])) from None

    def _convert_and_run(self, wanted: Sequence[int], feed: Mapping[str, Any], options: Any) -> list[Any]:
        model = self.model
        if options is not None and options.terminate:
            raise CancelledError("the run was cancelled by RunOptions.terminate")
        if options is not None and _recording.calls_on(options):
            raise UnsupportedError("infermux does not support RunOptions.add_active_adapter")
        if not self._checks_in_python and (outputs := self._handle.run(wanted, feed, options)) is not None:
            return outputs
        arrays = _feeds.check(feed, model, self._described)
        if not model._inputs.colors:
            if (outputs := self._handle.run(wanted, arrays, options)) is not None:
                return outputs
            # infermux would drop those dimensions, but on ONNX Runtime they can change the outputs' shapes.
            if _original.package and (names := _feeds.scalars_with_dimensions(arrays, model)):
                why = f'input "{names[0]}" is a scalar but was given dimensions. Give it the shape () to use infermux'
                return self._run_theirs(why, wanted, feed, options)
        return self._handle.run(wanted, model.request()._fill(arrays), options) or []

    def _recover(self, error: Error, wanted: Sequence[int], feed: Mapping[str, Any], options: Any) -> list[Any]:
        """Passes a failed call to ONNX Runtime if it might succeed there, or else raises what ONNX Runtime would."""
        if isinstance(error, BadRequestError):
            try:
                _feeds.check(feed, self._model, self._described)
            except BadRequestError as refusal:
                raise refusal from None
        node_failed = isinstance(error, BadRequestError) and _NODE_FAILED in str(error)
        is_final = node_failed or getattr(options, "terminate", False) or _exit.has_begun
        may_hand_over = self._plan.can_hand_over or (isinstance(error, ForkedError) and _original.package)
        if may_hand_over and not is_final:
            return self._run_theirs(error, wanted, feed, options)
        raise _original.catchable(error) from None

    def _run_theirs(self, why: object, wanted: Sequence[int], feed: Mapping[str, Any], options: Any) -> list[Any]:
        names = [self._outputs_meta[index].name for index in wanted]
        return list(self._hand_over(why).run(names, feed, options))

    def _hand_over(self, why: object) -> Any:
        """ONNX Runtime's own session. It warns once for each reason, or each kind of error."""
        with _lock:
            if (reason := why if isinstance(why, str) else type(why).__name__) not in self._warned:
                self._warned.add(reason)
                logger.warning("some calls of %s run on ONNX Runtime itself: %s", name_of(self._model_path), why)
            return self._open_theirs()

    def _open_theirs(self) -> Any:
        with _lock:
            self._theirs = self._theirs or self._plan.open_theirs()
            return self._theirs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Later calls `callback(outputs, user_data, error)` on another thread. `error` is empty if all went well."""
        _feeds.check_names(input_feed, self._model)
        names, feed = output_names and list(output_names), _feeds.snapshot(input_feed, self._model)
        unclaimed = threading.Lock()

        def run() -> None:
            if not unclaimed.acquire(blocking=False):
                return
            try:
                outputs, failure = self.run(names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, failure)
            except Exception:
                logger.exception("a callback of run_async raised an exception")

        with _lock:
            if vars(self).get("_threads_of") != os.getpid():
                self._threads, self._threads_of = ThreadPoolExecutor(_ASYNC_THREADS, "infermux-run"), os.getpid()
        try:
            self._threads.submit(run)
        except RuntimeError:
            # The main thread has ended, or no thread could be started. In the second case the call is queued too.
            run()

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The same as `run`, with an `OrtValue` for each tensor."""
        try:
            if not all(map(_original.is_on_host, input_dict_ort_values.values())):
                raise UnsupportedError("an input is an OrtValue that is not a tensor in CPU memory")
            return [_original.to_value(each) for each in self.run(output_names, input_dict_ort_values, run_options)]
        except UnsupportedError as why:
            if not self._plan.can_hand_over:
                raise _original.catchable(why) from None
            return list(self._hand_over(why).run_with_ort_values(output_names, input_dict_ort_values, run_options))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            self._hand_over("the binding's class is a subclass of IOBinding").run_with_iobinding(iobinding, run_options)
        elif iobinding._owner is not self:
            raise ValueError("this IOBinding was created for another session")
        else:
            iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    @functools.cached_property
    def _model_meta(self) -> ModelMetadata:
        return self._plan.read_metadata()

    def get_session_options(self) -> Any:
        self._sess_options = self._sess_options or _original.require("SessionOptions").SessionOptions()
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers that were asked for and have a device. `model.stats()` says which devices those are."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Compiles the model again, for these providers."""
        old = self._plan
        try:
            self._open(
                Plan(
                    old.source,
                    old.given_options,
                    providers,
                    provider_options,
                    old.keywords,
                    can_hand_over=old.can_hand_over,
                )
            )
        except Error as error:
            raise _original.catchable(error) from None

    def disable_fallback(self) -> None:
        """Does nothing. A request that one device fails always goes to the session's other devices."""

    def enable_fallback(self) -> None:
        """Does nothing. A request that one device fails always goes to the session's other devices."""

    def end_profiling(self) -> str:
        """Returns an empty path, since infermux does not write ONNX Runtime's profiles."""
        return ""

    def __getattr__(self, name: str) -> Any:
        if name in _THEIRS:
            if self._theirs is None:
                model = name_of(self._model_path)
                logger.warning("ONNX Runtime loads %s too, since the program uses the session's %s", model, name)
            return getattr(self._open_theirs(), name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<infermux.InferenceSession of {name_of(vars(self).get('_model_path'))}>"


def announce(session: InferenceSession) -> None:
    """Says where a session runs, through `logging` if the program has set that up to show it."""
    devices = [device for device in session.model.stats().devices if device.state != "unavailable"]

    def named(*states: str) -> str:
        return ", ".join(
            it.name + " (simulated)" * it.simulated + f" in {it.precision}" * (it.precision not in (None, "fp32"))
            for it in devices
            if it.state in states
        )

    others = {"compiling": named("compiling"), "standing by": named("idle")}
    line = f"{name_of(session._model_path)} runs on {named('active') or named('idle')}"
    line += "".join(f"; {state}: {names}" for state, names in others.items() if names)
    if _announcer.handlers or logger.hasHandlers() and logger.isEnabledFor(logging.INFO):
        _announcer.info("%s", line)
    elif _announcer.isEnabledFor(logging.INFO):
        print(f"infermux: {line}", file=sys.stderr)


_announcer = logging.getLogger("infermux.onnxruntime")
if _announcer.level == logging.NOTSET:
    _announcer.setLevel(logging.INFO)
