"""A session's model, which may be needed again after a fork, when its files have changed or gone."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from .. import _native
from .._errors import BadModelError
from ._original import catchable

# A model of up to this size is kept in memory, since a loop that exports models writes each over the last.
_KEPT_BYTES = 16 << 20


class Source:
    def __init__(self, given: object) -> None:
        self.contents = given if isinstance(given, bytes) else None
        self.path = os.fsdecode(given) if isinstance(given, (str, os.PathLike)) else None
        self._files: _native.OriginalFiles | None = None
        self._kept: bytes | None = None
        if self.path is not None:
            self._absolute = os.path.join(os.getcwd(), self.path)
            try:
                if 0 < os.stat(self.path).st_size <= _KEPT_BYTES and os.path.isfile(self.path):
                    with open(self.path, "rb") as file:
                        self._kept = file.read()
            except OSError as why:
                error = BadModelError(f"cannot read the model {self.path}: {why.strerror}")
                raise catchable(error, "NoSuchFile" if isinstance(why, FileNotFoundError) else "Fail") from None
        elif self.contents is None:
            raise TypeError(f"the model must be the path of a file, or bytes, not {type(given).__name__}")

    def hold(self, files: _native.OriginalFiles | None) -> None:
        """Keeps the files of the first compilation. A later compilation may have read a temporary copy."""
        self._files = self._files or files

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[str | bytes]:
        """The model as it was when the session was made: its bytes, its path, or a temporary copy of its files."""
        if self.contents is not None or self._files is None or self._files.are_unchanged():
            yield self._absolute if self.contents is None else self.contents
            return
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="infermux-"))
                source: str | bytes = self._files.copy_to(folder)
            except (BadModelError, OSError):
                if self._kept is None or not self._files.is_one_file():
                    raise
                source = self._kept
            yield source
