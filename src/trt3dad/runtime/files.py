"""Writing files so that neither a slip in a command nor a failure costs the user one."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from trt3dad.errors import Trt3dadError

_HEAD_BYTES = 1 << 22


class FileKind(NamedTuple):
    name: str
    """With its article, as in "a bank"."""
    mark: bytes
    """A regular expression that is found near the start of every such file, and in no other."""


def check_output(path: Path, kind: FileKind, inputs: Iterable[Path | None] = ()) -> None:
    """Refuses a path unless it is free, or holds an empty file or an earlier output of this kind that is no input."""
    try:
        if not path.exists():
            return
        if any(other and other.exists() and path.samefile(other) for other in inputs):
            raise Trt3dadError(f"{path} is one of the inputs, and would be lost; give the output a name of its own")
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if not head or re.search(kind.mark, head):
                return
    except OSError as error:
        raise Trt3dadError(f"cannot write {path} ({error.strerror}); give the output another name") from error
    raise Trt3dadError(f"{path} exists and is not {kind.name}, so it is kept; give the output another name")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place once the block has finished writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
