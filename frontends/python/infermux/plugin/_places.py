"""Finds the line of a plugin that a message is about."""

import os
import traceback
from collections.abc import Iterable
from typing import Any

KIT = os.path.dirname(__file__)


def outside_the_kit(frames: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if os.path.dirname(frame.filename) != KIT and frame.filename[0] != "<"]


def caller() -> str:
    frame = outside_the_kit(traceback.extract_stack())[-1]
    return f"{frame.filename}, line {frame.lineno}"


def of_function(function: Any) -> str | None:
    code = getattr(function, "__code__", None)
    return code and f"{code.co_filename}, line {code.co_firstlineno}"


def of_error(error: BaseException) -> str | None:
    """The last line that ran in the plugin's file, which is the first that the kit called. The rest are its SDK's."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}"
    frames = [it for it in outside_the_kit(traceback.extract_tb(error.__traceback__)) if "importlib" not in it.filename]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"{own[-1].filename}, line {own[-1].lineno}" if own else None
