"""What the commands write, and the guards that keep it off their inputs."""

import glob
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.estimators.base import Estimator, chain_of
from odin_fast.io import archive, writing
from odin_fast.io.files import check_writable
from odin_fast.io.reading.formats import (
    KNOWN_SUFFIXES,
    envi_header_names,
    envi_header_of,
    is_from_an_instrument,
)
from odin_fast.rows.image import Image
from odin_fast.rows.spectra import Spectra


def spectra_table(
    model: Estimator, name: str, length: int, labels: dict[str, NDArray[Any]]
) -> writing.Table:
    """For rows in the model's own channels. Without an axis they go by their numbers."""
    positions, is_axis = chain_of(model).channels()
    columns = positions if is_axis else [f"{position:g}" for position in positions]
    return writing.Table(name, length, columns, labels, model.axis_unit_)


def labels_of(spectra: Spectra, image: Image | None) -> dict[str, NDArray[Any]]:
    """A flat table of an image says where each pixel lies."""
    if image is None or spectra.positions is not None:
        return spectra.labels
    y, x = np.divmod(image.pixels, image.shape[1])
    return {"pos_x": x, "pos_y": y} | spectra.labels


def wrote(table: writing.Table, path: Path) -> str:
    is_flat = path.suffix.lower() == ".csv"
    shape = table._replace(image=None if is_flat else table.image).shape()
    beside = writing.axis_file(path) if isinstance(table.columns, np.ndarray) else None
    axis = f", and their axis to {beside}" if beside else ""
    files = " and ".join(map(str, filter(None, (path, writing.envi_values_file(path)))))
    what = "denoised values" if table.name == "denoised" else table.name
    return f"Wrote {' x '.join(f'{size:,}' for size in shape)} {what} to {files}{axis}."


def check_table_output(options: Namespace) -> None:
    output = options.output
    writing.check_suffix(output)
    for file in filter(None, (output, writing.axis_file(output), writing.envi_values_file(output))):
        check_output(file, [options.model, *options.data, getattr(options, "meta", None)])
        _check_is_no_part_of_another(file, output)
    for folder in options.data:
        if folder.is_dir() and folder.samefile(output.parent):
            raise ValueError(
                f"{output} is in the input folder, where the next command would take it for data; "
                "write somewhere else"
            )


def _check_is_no_part_of_another(file: Path, output: Path) -> None:
    """An axis beside a `.npy` and the halves of an ENVI cube belong together by their names."""
    values = writing.envi_values_file(output)
    ours = [path for path in (output, values) if path and path.exists()]
    for other in file.parent.glob(f"{glob.escape(file.name.partition('.')[0])}*"):
        parts = [writing.axis_file(other), *envi_header_names(other)]
        if file in parts and other.is_file() and not any(map(other.samefile, ours)):
            raise ValueError(f"{file} would be read as part of {other}; choose another name")
    if file == values and file.exists() and envi_header_of(file) != output:
        raise ValueError(f"{output} keeps its values in {file}, which would be lost")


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


def check_is_no_data_file(output: Path) -> None:
    """Someone who expects scores from `fit -o` may name a table."""
    is_named = output.suffix.lower() in KNOWN_SUFFIXES or is_from_an_instrument(output)
    is_data = is_named and output.is_file() and output.stat().st_size
    if is_data and not archive.header_of(output, "model"):
        raise ValueError(
            f"{output} holds data, which would be lost; `fit` writes a model, and `transform` "
            "writes its scores"
        )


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
