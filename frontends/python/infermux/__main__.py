"""Runs the `infermux` command that lies in the package, with the engines that are installed beside it."""

import os
import sys
from pathlib import Path

from . import _native
from ._engines import package_folders


def main() -> None:
    command = Path(_native.__file__).resolve().with_name("infermux")
    named = os.environ.get("INFERMUX_ENGINE_PATH", "")
    os.environ["INFERMUX_ENGINE_PATH"] = os.pathsep.join([named, *map(str, package_folders())])
    os.environ.setdefault("INFERMUX_PYTHON", sys.executable)
    os.execv(command, ["infermux", *sys.argv[1:]])


if __name__ == "__main__":
    main()
