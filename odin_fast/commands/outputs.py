"""Keeps what a command writes off what it was given."""

from collections.abc import Iterable
from pathlib import Path

from odin_fast.data import archive
from odin_fast.data.files import check_writable


def check_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """A folder's files count as inputs, whether or not they are read."""
    if output.exists():
        for given in (path for path in inputs if path and path.exists()):
            if output.samefile(given):
                raise ValueError(f"the output {output} is also an input, and would be lost")
            is_inside = given.is_dir() and any(
                file.exists() and output.samefile(file) for file in given.iterdir()
            )
            if is_inside and not _is_ours(output):
                raise ValueError(
                    f"the output {output} is a file in the input folder {given}, and would be "
                    "lost; write somewhere else"
                )
    check_writable(output)


def holds_more_than_an_interrupted_fit(path: Path) -> bool:
    header = archive.header_of(path, "model") or {}
    return path.exists() and header.get("attributes", {}).get("stop_reason_") != "interrupted"


def _is_ours(path: Path) -> bool:
    is_report = path.suffix.lower() in (".html", ".htm")
    return is_report or any(archive.header_of(path, kind) for kind in archive.VERSIONS)
