"""Writing files so that a failure never damages what was there."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raises the error that writing `path` would, before any work has gone into it."""
    _create_beside(Path(path)).unlink()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` only when whole and on the disk."""
    target = Path(path).resolve()
    temporary = _create_beside(target)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _create_beside(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device")
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from error
    return temporary
