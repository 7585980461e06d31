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
            if given.is_dir() and _would_lose_a_file(output, given):
                raise ValueError(
                    f"the output {output} is a file in the input folder {given}, and would be "
                    "lost; write somewhere else"
                )
    check_writable(output)


def holds_more_than_an_interrupted_fit(path: Path) -> bool:
    header = archive.header_of(path, "model") or {}
    return path.exists() and header.get("attributes", {}).get("stop_reason_") != "interrupted"


def _would_lose_a_file(output: Path, folder: Path) -> bool:
    is_listed = any(file.exists() and output.samefile(file) for file in folder.iterdir())
    if not (is_listed or output.resolve().is_relative_to(folder.resolve())) or not output.is_file():
        return False
    with output.open("rb") as file:
        are_scores = not is_listed and b"z1," in file.readline(4096)  # which are not read as data
        file.seek(max(output.stat().st_size - 4096, 0))
        is_report = b"Made by odin_fast" in file.read()
    return not (
        are_scores or is_report or any(archive.header_of(output, k) for k in archive.VERSIONS)
    )
