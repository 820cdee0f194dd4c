"""Writes that leave either the old file or the new one, whenever the process dies."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".kerasrl-partial-"


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path in a scratch folder beside `path`. What is written there replaces `path` on success."""
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if draft.is_file():
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        elif target.is_dir():  # No system call replaces one folder with another.
            target.rename(Path(folder, target.name + ".old"))
        draft.replace(target)
