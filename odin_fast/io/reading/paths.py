"""Which files a call names, and in what order."""

import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from odin_fast.io.reading import formats
from odin_fast.io.writing import axis_file


def files_in(path: Path) -> list[Path]:
    """A folder's data files in natural order, or the file itself."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder at {path}")
    if not path.is_dir():
        return [path]
    if any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
        raise ValueError(f"{path} is a Zarr store; open it with zarr.open, and pass the array")
    files = [f for f in path.iterdir() if f.is_file() and not f.name.startswith((".", "~$"))]
    files = in_natural_order([file for file in files if not formats.envi_header_of(file)])
    axes = set(map(axis_file, files))
    files = [file for file in files if file not in axes]
    general = [file for file in files if file.suffix.lower() in formats.GENERAL_SUFFIXES]
    instruments = [file for file in files if formats.is_from_an_instrument(file)]
    if general:  # an instrument's file often lies beside its export, or is a photograph
        stems = {file.stem for file in general}
        others = [file.name for file in instruments if stems.isdisjoint((file.stem, file.name))]
        if sum(not name.lower().endswith((".tif", ".tiff")) for name in others) > len(general):
            raise ValueError(
                f"{path} has instruments' files ({listed(others)}) beside tables or arrays "
                f"({listed([file.name for file in general])}); name the files to read"
            )
        if others:
            warnings.warn(
                f"read {path}'s tables and arrays, and passed over {listed(others)}; "
                "to read those instead, name them",
                stacklevel=2,
            )
    return general or instruments or files


def in_natural_order(paths: Sequence[Path]) -> list[Path]:
    """scan2 comes before scan10."""

    def key(path: Path) -> list[Any]:
        pieces = re.split(r"([0-9]+)", str(path).casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    return sorted(paths, key=key)


def as_meant(typed: Sequence[Path]) -> list[Path]:
    """The order in which paths were typed, except where it is a wildcard's, with scan10 early."""
    runs = (
        [typed]
        if is_alphabetical(typed)
        else [list(r) for _, r in itertools.groupby(typed, series_of)]
    )
    return [p for run in runs for p in (in_natural_order(run) if is_alphabetical(run) else run)]


def series_of(path: Path) -> str:
    return re.sub(r"[0-9]+", "#", str(path.with_suffix("")))


def is_alphabetical(paths: Sequence[Path]) -> bool:
    """By any of the rules that shells follow."""
    names = [str(path) for path in paths]
    folded = [name.casefold() for name in names]
    bare = [re.sub(r"[\W_]", "", name) for name in folded]
    return any(keys == sorted(keys) for keys in (names, folded, bare))


def listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
