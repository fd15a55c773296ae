"""Write a device in Python. It runs in a child process, and gets balancing, failover and verification like any other.

    from infermux import plugin

    class Negator(plugin.Plugin):
        family = "NEG"

        def devices(self):
            return [plugin.Device("negates on the processor")]

        def compile(self, index, path, settings):
            x, y = (plugin.Tensor(name, "float32", [None, 8]) for name in "xy")
            return plugin.Model(inputs=[x], outputs=[y], run=lambda x: [-x])

Name its file in `plugin_paths` or `INFERMUX_PLUGIN_PATH`, or give its package an entry point in `infermux.plugins`.
"""

import abc as _abc
from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence

from ._description import Device, Model, Settings, Tensor

__all__ = ["Device", "Model", "Plugin", "Settings", "Tensor"]


class Plugin(_abc.ABC):
    """One family of devices. Write these attributes as plain literals: they are read without importing the file."""

    family: str
    """Its name, in capitals."""
    formats: _Sequence[str] = ()
    """The extensions of the files that it takes. Plain `MULTI` picks it only for those."""
    settings: _Sequence[str] = ("*",)
    """The keys that users may set. `*` stands for any."""
    requires: str = ""
    """What to `pip install` when an import is missing, if that is not the module's own name."""
    device_files: _Sequence[str] = ()
    """If there are any, the family is unavailable unless one of these exists, such as `/dev/hailo0`."""
    numbered: bool = True
    """Whether its devices are called `NAME.0` and so on. Otherwise it has one, which is called `NAME`."""

    @_abc.abstractmethod
    def devices(self) -> _Sequence[Device]:
        """The devices that are here. Raise `LostError` to say why there are none."""

    @_abc.abstractmethod
    def compile(self, index: int, path: str, settings: Settings) -> Model:
        """Loads a model on the device at this place in that list."""

    def pin(self, index: int, address: int, size: int) -> _Callable[[], object]:
        """Prepares a stretch of the shared memory for the device, once, and returns a function that undoes that."""
        return lambda: None
