"""Write a device in Python. It runs in a child process, and gets balancing, failover and verification like any other.

    from infermux import plugin

    class Negator(plugin.Plugin):
        family = "NEG"

        def devices(self):
            return [plugin.Device("negates on the CPU")]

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
    """The base class for a family of devices.

    Write its attributes as plain literals, because infermux reads them without importing your file.
    """

    family: str
    """The family's name, in capitals."""
    formats: _Sequence[str] = ()
    """The extensions of the model files that it reads. Plain `MULTI` picks the family only for those files."""
    settings: _Sequence[str] = ("*",)
    """The keys that users may set. `*` allows any key."""
    requires: str = ""
    """What to `pip install` when an import is missing, if that is not the module's own name."""
    device_files: _Sequence[str] = ()
    """Paths such as `/dev/hailo0`. If you list any, the family is available only when one of them exists."""
    numbered: bool = True
    """Whether the devices are named `NAME.0`, `NAME.1` and so on. Otherwise there is one device, named `NAME`."""

    @_abc.abstractmethod
    def devices(self) -> _Sequence[Device]:
        """Returns the devices that this machine has. If there are none, raise `LostError` with the reason."""

    @_abc.abstractmethod
    def compile(self, index: int, path: str, settings: Settings) -> Model:
        """Loads the model file at `path` on one device. `index` is the device's position in `devices()`."""

    def pin(self, index: int, address: int, size: int) -> _Callable[[], object]:
        """Page-locks a region of shared memory for the device, once. Returns a function that unlocks it."""
        return lambda: None
