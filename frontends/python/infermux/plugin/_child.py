"""The child process of one device. The host starts it.

usage: _child.py FILE|MODULE FAMILY MARK PROTOCOL
"""

import os
import sys
import threading

from infermux import _native
from infermux.plugin._serving import Host


def load(source: str, family: str) -> Host:
    """An import may hang, or read standard input, which is the host's socket. The native module sees to both later."""
    parent, is_loaded, socket = os.getppid(), threading.Event(), os.dup(0)

    def end_with_the_host() -> None:
        while not is_loaded.wait(1):
            if os.getppid() != parent:
                os._exit(1)

    threading.Thread(target=end_with_the_host, daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    host = Host(source, family)
    os.dup2(socket, 0)
    is_loaded.set()
    return host


if __name__ == "__main__":
    source, family, _, protocol = sys.argv[1:]
    # Some SDKs parse the arguments when they are imported.
    del sys.argv[1:]
    _native.serve_device(load(source, family), family, protocol)
