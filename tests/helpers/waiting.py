"""Waits for a condition, so that no test depends on how fast the machine is."""

import time

# Long enough for anything that is going to happen at all.
PATIENCE = 60


def wait_until(is_done, step=lambda: time.sleep(0.005)):
    """Takes a step before each look at the condition."""
    deadline = time.monotonic() + PATIENCE
    step()
    while not is_done():
        assert time.monotonic() < deadline, "it never came true"
        step()
