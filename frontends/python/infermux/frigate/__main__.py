"""Detects objects for Frigate's zmq detectors, with one model on every device."""

import argparse
import asyncio
import contextlib
import importlib.util
import logging
import re
import signal
import sys
from pathlib import Path

from .. import Core, Error
from ._detector import Setup
from ._models import GivenModel, SentModel

logger = logging.getLogger(__package__)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m infermux.frigate", description=__doc__)
    add = parser.add_argument
    add("-m", "--model", type=Path, help="the model's file. Without it, Frigate sends the one in its configuration")
    add("-d", "--devices", default="MULTI", help="such as MULTI:GPU,DLA0,DLA1 (default: every device)")
    add("--endpoint", default="ipc:///tmp/cache/zmq_detector", help="where to listen (default: %(default)s)")
    add(
        "--timeout-ms", type=_milliseconds, default=200, metavar="N", help="Frigate's request_timeout_ms (default: 200)"
    )
    add("--set", type=_setting, action="append", default=[], metavar="DEVICE:KEY=VALUE", help="a device's setting")
    add("--simulate", type=Path, metavar="PROFILE", help="add a profile's simulated devices")
    return parser.parse_args(arguments)


def _milliseconds(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"it takes whole milliseconds above 0, not {text!r}")
    return int(text)


def _setting(text: str) -> tuple[str, ...]:
    if not (match := re.fullmatch("([^:=]+):([^=]+)=(.*)", text)):
        raise argparse.ArgumentTypeError(f"write it as GPU:precision=fp16, not {text!r}")
    return match.groups()


async def _run(options: argparse.Namespace) -> None:
    # Not at the top, so that a missing extra gets advice in place of a traceback.
    import zmq.asyncio

    from ._server import Server
    from ._socket import is_local, listen

    settings: dict[str, dict[str, str]] = {}
    for device, key, value in options.set:
        settings.setdefault(device, {})[key] = value
    setup = Setup(Core(simulate=options.simulate), options.devices, settings, options.timeout_ms / 1000)
    model = GivenModel(options.model, setup) if options.model else SentModel(setup)
    context = zmq.asyncio.Context()
    try:
        # It listens while it compiles, so that a Frigate that starts at the same time gets its handshake answered.
        server = Server(listen(context, options.endpoint), model, setup.timeout)
        logger.info("listening on %s", options.endpoint)
        if not is_local(options.endpoint):
            logger.warning("Frigate's protocol has no password, so anyone who can reach that address can use it")
        serving = asyncio.gather(server.serve(), model.start())
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await serving
    finally:
        # Leaving waits for a compile, which a second Ctrl-C then ends.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_DFL)
        model.close()
        context.destroy(linger=0)


def main() -> int:
    options = parse(sys.argv[1:])
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logger.setLevel(logging.INFO)
    if importlib.util.find_spec("zmq") is None:
        logger.error("the detector for Frigate needs pyzmq: pip install pyzmq")
        return 2
    try:
        asyncio.run(_run(options))
    except Error as error:
        logger.error("%s", error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
