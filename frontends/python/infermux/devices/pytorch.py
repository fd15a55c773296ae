"""`TORCH` and `TORCH_GPU`: run the `.pt2` files that `torch.export.save` writes."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import passes
from torch.utils import _pytree as pytree

import infermux
from infermux import plugin
from infermux.devices._threads import given_threads

CORES = len(os.sched_getaffinity(0))
# A second stream copies while the first computes.
GPU_WORKERS = 2


class Program:
    """An exported program, as a function from a flat list of tensors to another."""

    def __init__(self, path: str, device: torch.device) -> None:
        try:
            program = torch.export.load(path)
        except Exception as why:
            raise infermux.BadModelError(f"{Path(path).name} is not a file saved by torch.export: {why}") from why
        signature, values = program.graph_signature, {node.name: node.meta.get("val") for node in program.graph.nodes}
        self.inputs = [tensor(name, values.get(name)) for name in signature.user_inputs]
        names = (
            ["output"]
            if len(signature.user_outputs) == 1
            else [f"output_{n}" for n in range(len(signature.user_outputs))]
        )
        self.outputs = [tensor(own, values.get(name)) for own, name in zip(names, signature.user_outputs, strict=True)]
        self.precision = precision({value.dtype for value in values.values() if isinstance(value, torch.Tensor)})
        self._structure = program.call_spec.in_spec
        self._module = passes.move_to_device_pass(program, device).module()
        self.may_write = any(map(writes, self._module.modules())) or bool(signature.user_inputs_to_mutate)
        constants = (it for module in self._module.modules() for it in vars(module).values())
        state = (*self._module.parameters(), *self._module.buffers(), *constants)
        self._versions = [(it, it._version) for it in state if self.may_write and isinstance(it, torch.Tensor)]

    def __call__(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        arguments, keywords = pytree.tree_unflatten(tensors, self._structure)
        try:
            with torch.inference_mode():
                outputs = [it.detach() for it in pytree.tree_leaves(self._module(*arguments, **keywords))]
        except torch.OutOfMemoryError as why:
            raise infermux.ExhaustedError(str(why)) from why
        except (AssertionError, IndexError) as why:
            # A size beyond those that it was exported for, or an index beyond a table.
            raise infermux.UnsupportedError(f"PyTorch refuses the request: {why}") from why
        # It would answer each request from the last one's.
        if any(it._version != version for it, version in self._versions):
            raise infermux.UnsupportedError(
                "the model changes its own tensors as it runs: export it in eval mode, with no state"
            )
        return outputs


def writes(module: Any) -> bool:
    """Whether any of its operators works in place."""
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
    return any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in nodes)


def tensor(name: str, value: Any) -> plugin.Tensor:
    if not isinstance(value, torch.Tensor) or value.dtype == torch.bfloat16:
        raise infermux.UnsupportedError(f"{name!r} is not a tensor of a type that NumPy has")
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return plugin.Tensor(name, str(value.dtype).removeprefix("torch."), shape)


def precision(dtypes: set[torch.dtype]) -> Any:
    narrow = {torch.int8: "int8", torch.bfloat16: "bf16", torch.float16: "fp16"}
    return next((name for dtype, name in narrow.items() if dtype in dtypes), "fp32")


class Torch(plugin.Plugin):
    """PyTorch on the CPU, for .pt2 files."""

    family = "TORCH"
    formats = ["pt2"]
    settings = ["threads"]
    numbered = False

    def devices(self) -> list[plugin.Device]:
        return [
            plugin.Device(f"PyTorch {torch.__version__}, {CORES} cores", engine="PyTorch", kind="cpu", hardware="cpu")
        ]

    def compile(self, index: int, path: str, settings: plugin.Settings) -> plugin.Model:
        threads = given_threads(settings) or max(1, CORES // (settings.workers or 1))
        program = Program(path, torch.device("cpu"))

        def run(*arrays: Any) -> list[Any]:
            tensors = [torch.from_numpy(array.copy() if program.may_write else array) for array in arrays]
            return [output.numpy() for output in program(tensors)]

        def create_worker() -> Callable[..., list[Any]]:
            torch.set_num_threads(threads)
            return run

        return plugin.Model(
            inputs=program.inputs, outputs=program.outputs, create_worker=create_worker, precision=program.precision
        )


class TorchGpu(plugin.Plugin):
    """PyTorch on each GPU, for .pt2 files."""

    family = "TORCH_GPU"
    formats = ["pt2"]
    settings = ["precision"]
    device_files = ["/dev/nvidiactl", "/dev/dxg", "/dev/nvhost-gpu", "/dev/nvgpu", "/dev/kfd"]

    def __init__(self) -> None:
        self._switch = Tf32Switch()

    def devices(self) -> list[plugin.Device]:
        if not torch.cuda.is_available():
            raise infermux.LostError(f"PyTorch {torch.__version__} finds no GPU")
        return [self._describe(torch.cuda.get_device_properties(index)) for index in range(torch.cuda.device_count())]

    def _describe(self, card: Any) -> plugin.Device:
        has_address = hasattr(card, "pci_bus_id")
        return plugin.Device(
            f"{card.name}, PyTorch {torch.__version__}",
            engine="PyTorch",
            kind="gpu",
            hardware=f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
            if has_address
            else None,
            precisions=["fp32", "tf32"] if card.major >= 8 else ["fp32"],
        )

    def pin(self, index: int, address: int, size: int) -> Callable[[], object]:
        torch.cuda.set_device(index)
        runtime = torch.cuda.cudart()
        torch.cuda.check_error(runtime.cudaHostRegister(address, size, 0))
        return lambda: runtime.cudaHostUnregister(address)

    def compile(self, index: int, path: str, settings: plugin.Settings) -> plugin.Model:
        allowed = settings.get("precision", "fp32").lower()
        if allowed not in ("fp32", "tf32", "bf16", "fp16", "int8"):
            raise infermux.BadConfigError(f"precision={allowed} is wrong: it takes fp32, tf32, bf16, fp16 or int8")
        device = torch.device("cuda", index)
        uses_tf32 = allowed != "fp32" and torch.cuda.get_device_properties(index).major >= 8
        program = Program(path, device)
        # The workers' streams do not wait for the one that has uploaded the weights.
        torch.cuda.synchronize(device)

        def create_worker() -> Callable[..., list[Any]]:
            torch.cuda.set_device(index)
            torch.cuda.set_stream(stream := torch.cuda.Stream(device))

            def run(*arrays: Any) -> list[Any]:
                try:
                    with self._switch.set_to(uses_tf32):
                        outputs = program([torch.from_numpy(array).to(device, non_blocking=True) for array in arrays])
                    return [output.cpu().numpy() for output in outputs]
                finally:
                    finish(stream)

            return run

        return plugin.Model(
            inputs=program.inputs,
            outputs=program.outputs,
            create_worker=create_worker,
            workers=GPU_WORKERS,
            precision="tf32" if uses_tf32 and program.precision == "fp32" else program.precision,
        )


def finish(stream: Any) -> None:
    """Waits until nothing reads the inputs. An error that is still there then is sticky, and needs a new process."""
    try:
        stream.synchronize()
    except RuntimeError as why:
        raise infermux.LostError(str(why).partition("\n")[0]) from why


class Tf32Switch:
    """PyTorch has one switch for the whole process, and reads it as it launches each kernel. So launches take turns.

    They hold the GIL for most of their time anyway, and the GPU computes meanwhile.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def set_to(self, is_on: bool) -> Iterator[None]:
        with self._lock:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_on
            yield


# The inputs are read-only, and a program that may write to them is given copies.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")
