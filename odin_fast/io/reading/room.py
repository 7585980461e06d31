"""Refuses a size that a file declares, before any of it is allocated."""

import os

MOST_CHANNELS = 2**20


def require_channels(count: float) -> None:
    if count > MOST_CHANNELS:
        raise ValueError(f"it has {count:,.0f} channels, and the limit is {MOST_CHANNELS:,}")


def require_room(what: str, size: float, limit: float | None = None) -> None:
    """The limit is half the memory by default."""
    limit = limit or memory() / 2
    if size > limit:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{limit / 2**30:,.1f} GiB; data of any size can be read from .npy or HDF5"
        )


def memory() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        return 2**34
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
