"""Runs a model on each node of a Ray cluster, over that node's own devices: `pip install 'ray[data,serve]'`.

The model's files, and infermux, must be on every node that may run it.
"""

import contextlib
import os
import threading
import uuid
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as why:
    raise ModuleNotFoundError("infermux.ray needs Ray: pip install 'ray[data,serve]'", name="ray") from why

from ._arrays import Array, batched
from ._core import FilePath, compile_model
from ._errors import BadRequestError, Error, ExpiredError
from ._model import Model
from ._result import Result
from ._spec import TensorSpec
from ._stats import Stats

__all__ = ["Predictor", "deployment"]

# Batches that overlap on one node, so that its devices do not run dry between two.
_BATCHES_AT_ONCE = 8
# Serve's default of 5 would starve a list of devices.
_REQUESTS_AT_ONCE = 256
_RESTARTS = 3


class _Recipe:
    def __init__(self, model: FilePath, devices: str, options: dict[str, Any]) -> None:
        self.model, self.devices, self.options = os.fspath(model), devices, options

    def compile(self) -> Model:
        return compile_model(self.model, self.devices, **self.options)


def _column(rows: list[Array]) -> Array:
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    ragged = np.empty(len(rows), dtype=object)
    for index, row in enumerate(rows):
        ragged[index] = row
    return ragged


def _starts_with_batch(output: TensorSpec, input: TensorSpec) -> bool:
    """By the model, since a list of detections may happen to have one entry."""
    ours, theirs = ((spec.shape or ())[:1] for spec in (output, input))
    return ours == (1,) or ours == theirs and ours not in [(), ("?",)]


class _Host:
    """The actor that holds a node's model."""

    def __init__(self, recipe: _Recipe) -> None:
        self._recipe, self._lock = recipe, threading.Lock()
        self._model: Model | None = None

    def _compiled(self) -> Model:
        # Not in the constructor, whose errors would reach the caller as a dead actor, without their type.
        with self._lock:
            self._model = self._model or self._recipe.compile()
            return self._model

    def names(self) -> list[str]:
        return [spec.name for spec in self._compiled().inputs]

    def stats(self) -> Stats:
        return self._compiled().stats()

    def infer(self, columns: list[Array]) -> dict[str, Array]:
        model = self._compiled()
        rows = [dict(enumerate(row)) for row in zip(*columns, strict=True)]
        outputs: dict[str, list[Array]] = {spec.name: [] for spec in model.outputs}
        devices, simulated = [], []
        has_batch = {spec.name: _starts_with_batch(spec, model.inputs[0]) for spec in model.outputs}
        for row, result in zip(rows, model.map(rows), strict=True):
            was_batched = batched(np.shape(row[0]), model.inputs[0]) != np.shape(row[0])
            for name, value in result.items():
                # A copy, so that a large batch does not hold a device's buffer for each row.
                outputs[name].append(
                    np.array(value[0] if was_batched and has_batch[name] and len(value) == 1 else value)
                )
            devices.append(result.device)
            simulated.append(result.simulated)
        if taken := outputs.keys() & {"device", "simulated"}:
            raise BadRequestError(f"the output {taken.pop()!r} has the name of a column that infermux adds")
        facts = {"device": np.array(devices, dtype=object), "simulated": np.array(simulated)}
        return {name: _column(values) for name, values in outputs.items()} | facts


# An actor lives for as long as the process that made it keeps its first handle, which an equal one does not replace.
_made: set[Any] = set()
# The hosts that this process uses, each with its model's input names.
_hosts: dict[str, tuple[Any, list[str]]] = {}


def _start(kind: type, name: str, node: str, *arguments: Any, **options: Any) -> Any:
    actor_class: Any = ray.remote(kind)
    place = NodeAffinitySchedulingStrategy(node, soft=False)
    chosen = actor_class.options(name=name, get_if_exists=True, num_cpus=0, scheduling_strategy=place, **options)
    _made.add(actor := chosen.remote(*arguments))
    return actor


def _start_host(name: str, node: str, recipe: _Recipe, environment: dict[str, Any]) -> Any:
    return _start(_Host, name, node, recipe, max_concurrency=_BATCHES_AT_ONCE, runtime_env=environment)


class _Keeper:
    """Makes the hosts, from the driver's node. A worker that has run a GPU task exits, and would take them with it."""

    def start_host(self, *arguments: Any) -> Any:
        return _start_host(*arguments)


def _keeper_name() -> str:
    return f"infermux-keeper-{ray.get_runtime_context().get_job_id()}"


class Predictor:
    """A callable for Ray Data: `dataset.map_batches(Predictor("net.onnx", "MULTI"), batch_size=64)`.

    Each row is one request. The columns named after the model's inputs, or those that `columns` gives for them, are
    replaced by one for each output, `device` and `simulated`. `options` are those of `Core` and `compile_model`.

    The tasks on one node share one model, which lives until `close` or the end of the job.
    """

    # Tasks, and not a pool of one actor for each node: Ray retries a lost task on any node, but a lost actor's work
    # only on that actor, which would find no free node to restart on.

    def __init__(
        self, model: FilePath, devices: str = "MULTI", *, columns: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self._recipe, self._columns = _Recipe(model, devices, options), dict(columns or {})
        self._id, self._has_keeper = uuid.uuid4().hex, False

    def __getstate__(self) -> dict[str, Any]:
        # It is on its way to the tasks.
        if ray.is_initialized() and not self._has_keeper:
            _start(_Keeper, _keeper_name(), ray.get_runtime_context().get_node_id(), max_restarts=-1)
            self._has_keeper = True
        return self.__dict__

    def _name(self, node: str) -> str:
        return f"infermux-{self._id}-{node}"

    def _host(self, node: str) -> tuple[Any, list[str]]:
        if self._name(node) not in _hosts:
            arguments = self._name(node), node, self._recipe, dict(ray.get_runtime_context().runtime_env)
            try:
                keeper = ray.get_actor(_keeper_name())
            except ValueError:
                host = _start_host(*arguments)
            else:
                host = ray.get(keeper.start_host.remote(*arguments))
            _hosts[self._name(node)] = host, ray.get(host.names.remote())
        return _hosts[self._name(node)]

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        node = ray.get_runtime_context().get_node_id()
        for _ in range(_RESTARTS):
            try:
                return self._infer(node, batch)
            except ray.exceptions.RayActorError:
                _hosts.pop(self._name(node), None)
        return self._infer(node, batch)

    def _infer(self, node: str, batch: Mapping[str, Array]) -> dict[str, Array]:
        host, inputs = self._host(node)
        used = [self._columns.get(name, name) for name in inputs]
        if missing := [name for name in used if name not in batch]:
            raise BadRequestError(
                f"there is no column {missing[0]!r}, only {list(batch)}: pass columns={{input: column}}"
            )
        if len(batch[used[0]]) == 0:
            return {}
        made: dict[str, Array] = ray.get(host.infer.remote([batch[name] for name in used]))
        kept = {name: column for name, column in batch.items() if name not in used}
        if taken := kept.keys() & made.keys():
            raise BadRequestError(f"the column {taken.pop()!r} would be overwritten: rename it first")
        return kept | made

    def _running(self) -> dict[str, Any]:
        hosts = {}
        for node in _live_nodes():
            with contextlib.suppress(ValueError):
                hosts[node] = ray.get_actor(self._name(node))
        return hosts

    def stats(self) -> dict[str, Stats]:
        """The counts of each live node that has run the model, by the node's id."""
        counts = {}
        for node, host in self._running().items():
            # Ray lists a node as alive for a while after its death.
            with contextlib.suppress(ray.exceptions.RayActorError):
                counts[node] = ray.get(host.stats.remote())
        return counts

    def close(self) -> None:
        """Frees the devices on every node. Ray Data is lazy, so consume the dataset first."""
        for host in self._running().values():
            ray.kill(host)


def _live_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"]]


def _label_matches(value: str | None, selector: str) -> bool:
    wanted = selector.removeprefix("!")
    choices = wanted[3:-1].split(",") if wanted.startswith("in(") else [wanted]
    return (value in [choice.strip() for choice in choices]) != selector.startswith("!")


def _suits(node: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Whether an actor with these options could ever be placed there."""
    needs = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    needs |= options.get("resources") or {}
    if kind := options.get("accelerator_type"):
        needs[f"accelerator_type:{kind}"] = 0.001
    labels = (options.get("label_selector") or {}).items()
    has_resources = all(node["Resources"].get(name, 0) >= (amount or 0) for name, amount in needs.items())
    return has_resources and all(_label_matches(node.get("Labels", {}).get(key), value) for key, value in labels)


class _Replica:
    def __init__(self, recipe: _Recipe) -> None:
        self._model = recipe.compile()

    async def infer(self, inputs: Any) -> Result:
        return await self._model.infer_async(inputs)

    async def stats(self) -> Stats:
        return self._model.stats()

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import JSONResponse

        try:
            inputs = (await request.json())["inputs"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return JSONResponse({"error": 'the body must be JSON like {"inputs": {"NAME": [...]}}'}, 400)
        try:
            result = await self.infer(inputs)
        except Error as error:
            status = 400 if isinstance(error, BadRequestError) else 504 if isinstance(error, ExpiredError) else 503
            return JSONResponse({"error": str(error)}, status)
        outputs = {name: _for_json(value) for name, value in result.items()}
        return JSONResponse({"outputs": outputs, "device": result.device, "simulated": result.simulated})


def _for_json(array: Array) -> Any:
    """JSON has neither NaN nor infinity."""
    return (array if array.dtype.hasobject else np.where(np.isfinite(array), array.astype(object), None)).tolist()  # type: ignore[call-overload]


def deployment(
    model: FilePath, devices: str = "MULTI", *, serve_options: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """An application for `serve.run`, with one replica on each node that is alive now and has what it asks for.

    Its handle has `infer.remote(inputs)`, which gives a `Result`, and it answers JSON over HTTP. `serve_options` go to
    `serve.deployment`, and `options` to `Core` and `compile_model`.
    """
    from ray import serve

    chosen: dict[str, Any] = {"name": "infermux", "max_replicas_per_node": 1, "max_ongoing_requests": _REQUESTS_AT_ONCE}
    chosen |= serve_options or {}
    if not chosen.keys() & {"num_replicas", "autoscaling_config"}:
        if not ray.is_initialized():
            ray.init()
        asked = chosen.get("ray_actor_options") or {}
        suitable = sum(node["Alive"] and _suits(node, asked) for node in ray.nodes())
        if not suitable:
            warnings.warn(f"no live node has {asked}, so Serve will wait until one joins", stacklevel=2)
        chosen["num_replicas"] = max(suitable, 1)
    chosen["ray_actor_options"] = {"num_cpus": 0, **(serve_options or {}).get("ray_actor_options", {})}
    decorate: Any = serve.deployment
    return decorate(**chosen)(_Replica).bind(_Recipe(model, devices, options))
