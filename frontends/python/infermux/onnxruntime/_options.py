"""What ONNX Runtime's `SessionOptions` mean for infermux's engines."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Any

from .._errors import UnsupportedError
from .._log import logger
from . import _recording

# A family, a key and a value.
Suggestion = tuple[str, str, str]

ON_ONNX_RUNTIME = ("ORT", "CUDA", "VULKAN")
# With ONNX Runtime's defaults, which are not passed on, so that the session finds what `infermux tune` has chosen.
_NUMBERS = {
    "graph_optimization_level": 99,
    "execution_mode": 0,
    "inter_op_num_threads": 0,
    "enable_cpu_mem_arena": 1,
    "enable_mem_pattern": 1,
    "use_deterministic_compute": 0,
}
_PREFIXES = {
    "add_session_config_entry": "",
    "add_free_dimension_override_by_name": "dimension:",
    "add_free_dimension_override_by_denotation": "denotation:",
}
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
# Entries that say which files are read or written. infermux reads a model itself, and hands engines a copy.
_OF_FILES = re.compile(r"^ep\.context|external_initializer|optimized_model|profil|compile_only")
# Entries that change only threads, memory and logs, so that any engine may serve.
_OF_NO_RESULT = re.compile(
    r"session\.(int(ra|er)_op[._]|force_spinning_stop|dynamic_block_base|log_|disable_prepacking|load_model_format"
    r"|use_env_allocators|use_device_allocator|use_ort_model_bytes|enable_cpu_mem_arena|enable_mem_pattern)"
)


class Options:
    """It raises `UnsupportedError` for whatever would otherwise be silently left out."""

    def __init__(self, given: Any, disabled_optimizers: Iterable[str] | None, *, must_be_known: bool) -> None:
        self.threads = 0 if given is None else max(given.intra_op_num_threads, 0)
        self._entries: dict[str, object] = {}
        self._libraries: list[str] = []
        if disabled_optimizers:
            self._entries["optimization.disable_specified_optimizers"] = ";".join(disabled_optimizers)
        if given is not None:
            self._read(given, must_be_known)
        self.dimensions = {
            key.removeprefix("dimension:"): size for key, size in self._entries.items() if key.startswith("dimension:")
        }
        self.has_denotations = any(key.startswith("denotation:") for key in self._entries)
        self.is_deterministic = bool(self._entries.get("use_deterministic_compute"))
        # An option that can change results, and that only ONNX Runtime's engines follow.
        self.needs_onnx_runtime = next(filter(self._changes_results, self._entries), None)

    def _changes_results(self, key: str) -> bool:
        if key in ("graph_optimization_level", "use_deterministic_compute"):
            return True
        return "." in key and not key.startswith(("dimension:", "denotation:")) and not _OF_NO_RESULT.match(key)

    def _read(self, given: Any, must_be_known: bool) -> None:
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(given, name):
                raise UnsupportedError(f"infermux does not support SessionOptions.{name}")
        if not getattr(given, "use_per_session_threads", True):
            raise UnsupportedError("infermux does not support ONNX Runtime's global thread pools")
        numbers = {name: int(getattr(given, name)) for name in _NUMBERS}
        self._entries |= {name: number for name, number in numbers.items() if number != _NUMBERS[name]}
        if (calls := _recording.calls_on(given)) is None:
            why = "the SessionOptions were created before infermux was imported, so their entries cannot be read"
            if must_be_known:
                raise UnsupportedError(why)
            logger.warning("%s. Only their attributes are used: import infermux first", why)
            # An entry can be read back only by its name, and this one changes the weights.
            with contextlib.suppress(RuntimeError):
                calls = [
                    ("add_session_config_entry", (_WEIGHTS_FOLDER, given.get_session_config_entry(_WEIGHTS_FOLDER)))
                ]
        for method, arguments in calls or ():
            if method == "register_custom_ops_library":
                self._libraries.append(os.fspath(arguments[0]))
            elif method not in _PREFIXES:
                raise UnsupportedError(f"infermux does not support SessionOptions.{method}")
            elif (
                "=" in arguments[0]
                or "\n" in f"{arguments[0]}{arguments[1]}"
                or (method == "add_session_config_entry" and _OF_FILES.search(arguments[0]))
            ):
                raise UnsupportedError(f"infermux does not support SessionOptions.{method}{arguments}")
            # ONNX Runtime ignores an entry that it does not know, and each of its own has a dot.
            elif _PREFIXES[method] or "." in arguments[0]:
                self._entries[_PREFIXES[method] + arguments[0]] = arguments[1]

    def suggestions(self) -> list[Suggestion]:
        lines = "\n".join(f"{key}={value}" for key, value in self._entries.items())
        shared = {"session_options": lines, "custom_ops": ":".join(self._libraries)}
        found = [(family, key, value) for family in ON_ONNX_RUNTIME for key, value in shared.items() if value]
        found.append(("ORT", "shared_threads", str(self.threads)))
        if 0 < self.threads < len(os.sched_getaffinity(0)):
            for family in ("OPENVINO", "RTEN"):
                found.append((family, "threads", str(self.threads)))
                # With one thread each caller computes alone, as on ONNX Runtime. With more, they all share those.
                found += [(family, "workers", "1")] * (self.threads > 1)
        return found
