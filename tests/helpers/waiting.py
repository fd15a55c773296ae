"""Waits for a condition, so that no test depends on how fast the machine is."""

import time


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)
