"""Writing files so that a failure never damages what was there."""

import contextlib
import errno
import os
import secrets
import shutil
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
        if target.exists():  # first, so that private contents are never open to others
            temporary.chmod(target.stat().st_mode & 0o777 | 0o600)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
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
