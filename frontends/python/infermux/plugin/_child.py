"""The child process of one device. The host starts it.

usage: _child.py FILE|MODULE FAMILY MARK PROTOCOL
"""

import sys

from infermux import _native
from infermux.plugin._serving import Host

if __name__ == "__main__":
    source, family, _, protocol = sys.argv[1:]
    # Some SDKs parse the arguments when they are imported.
    del sys.argv[1:]
    _native.serve_device(Host(source, family), family, protocol)
