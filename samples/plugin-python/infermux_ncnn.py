"""ncnn as a device. After `pip install .` in this folder, it is found through the entry point in pyproject.toml.

infermux bench -m net.onnx -m NCNN=net.param -d MULTI:ORT,NCNN
"""

from pathlib import Path

import ncnn
import numpy as np
from numpy.typing import NDArray

import infermux
from infermux import plugin


class Ncnn(plugin.Plugin):
    """ncnn on the processor, for a .param file with its .bin beside it."""

    family = "NCNN"
    formats = ["param"]
    numbered = False
    settings = ["threads"]

    def devices(self) -> list[plugin.Device]:
        return [plugin.Device(f"ncnn {ncnn.__version__}", kind="cpu", hardware="cpu")]

    def compile(self, index: int, path: str, settings: plugin.Settings) -> plugin.Model:
        net = ncnn.Net()
        # ncnn computes in 16 bits by default, where the processor can.
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        net.opt.use_bf16_storage = False
        threads = settings.get("threads", str(net.opt.num_threads))
        if not threads.isdecimal() or not 1 <= int(threads) <= 1024:
            raise infermux.BadConfigError(f'threads is "{threads}", but must be a number from 1 to 1024')
        net.opt.num_threads = int(threads)

        weights = Path(path).with_suffix(".bin")
        if net.load_param(path) != 0:
            raise infermux.BadModelError(f"ncnn cannot read {path}")
        if net.load_model(str(weights)) != 0:
            raise infermux.BadModelError(f"ncnn cannot read {weights}, which should hold the weights of {path}")
        inputs, outputs = net.input_names(), net.output_names()

        # An ncnn tensor has no batch dimension. The model's other files do, so it is dropped and put back here.
        def run(*arrays: NDArray[np.float32]) -> list[NDArray[np.float32]]:
            extractor = net.create_extractor()
            for name, array in zip(inputs, arrays, strict=True):
                if not 2 <= array.ndim <= 5 or len(array) != 1 or array.size == 0:
                    raise infermux.UnsupportedError(
                        f'input "{name}" has shape {list(array.shape)}, but ncnn takes one row with 1 to 4 dimensions'
                    )
                # Layers may work in place, so ncnn gets a clone, which also has the padding that it expects.
                extractor.input(name, ncnn.Mat(array[0]).clone())
            results = []
            for name in outputs:
                status, result = extractor.extract(name)
                if status != 0:
                    raise RuntimeError(f'ncnn failed with status {status} while computing "{name}"')
                results.append(result.numpy()[np.newaxis])
            return results

        # A .param file need not state its shapes, so they are left open.
        return plugin.Model(
            inputs=[plugin.Tensor(name, "float32", None) for name in inputs],
            outputs=[plugin.Tensor(name, "float32", None) for name in outputs],
            run=run,
        )
