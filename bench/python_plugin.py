"""Two devices that return their input, after a loop of pure Python."""

from typing import Any

from infermux import plugin


class Idle(plugin.Plugin):
    family = "IDLE"

    def devices(self) -> list[plugin.Device]:
        return [plugin.Device("returns its input")] * 2

    def compile(self, index: int, path: str, settings: plugin.Settings) -> plugin.Model:
        loops = range(int(settings.get("loops", 0)))

        def run(x: Any) -> list[Any]:
            for _ in loops:
                pass
            return [x]

        x, y = (plugin.Tensor(name, "float32", [1, 8]) for name in "xy")
        return plugin.Model(inputs=[x], outputs=[y], run=run)
