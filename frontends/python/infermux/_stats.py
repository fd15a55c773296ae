from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class DeviceStats:
    """One device's part in a model. Times are in seconds.

    `state` is compiling, active, idle (left out: see `idle_reason`), paused, quarantined or unavailable.

    Among engines on one piece of hardware, `race` is undecided, won, lost or differs, and `race_rate` the requests a
    second that it reached. `difference` is the share of their norm by which its outputs differed from the first's.
    `precision` is as in `Result`.
    """

    name: str
    state: str
    simulated: bool
    isolated: bool
    workers: int
    batch: int
    completed: int
    errors: int
    busy: float
    service_time: float | None
    last_error: str | None
    idle_reason: str | None
    notes: str
    race: str | None = None
    race_rate: float | None = None
    difference: float | None = None
    precision: str | None = None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A model's counts since it was compiled.

    Each started request is in exactly one of `completed`, `failed`, `expired`, `cancelled` and `in_flight`. The
    latencies are percentiles of the completed ones, in seconds from start to answer, to 2%.
    """

    model: str
    completed: int
    failed: int
    expired: int
    cancelled: int
    in_flight: int
    retried: int
    copied_bytes: int
    devices: tuple[DeviceStats, ...]
    latency_p50: float | None = None
    latency_p90: float | None = None
    latency_p99: float | None = None
    _page: str = field(default="", repr=False, compare=False)

    def to_prometheus(self) -> str:
        """Its counts and its devices' health, in Prometheus's text format."""
        return self._page


@dataclass(frozen=True, kw_only=True)
class CoreStats:
    """The open models of a `Core`, in the order of loading. Of two with one name, the later is `net.onnx#2`."""

    models: tuple[Stats, ...]
    _page: str = field(repr=False)

    def to_prometheus(self) -> str:
        """The same figures, as one page in Prometheus's text format."""
        return self._page


def read_stats(fields: dict[str, Any]) -> Stats:
    devices = tuple(DeviceStats(**device) for device in fields.pop("devices"))
    return Stats(**fields, devices=devices)
