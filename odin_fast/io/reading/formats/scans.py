"""Joins the spectra of a file that keeps each one apart, with its own axis and notes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.options import cannot_apply
from odin_fast.rows.spectra import Spectra, axis_difference


class Scan(NamedTuple):
    values: NDArray[Any]
    axis: NDArray[np.float64]
    unit: str | None  # of the axis
    quantity: str  # such as "absorbance", in lower case; empty if the file does not say
    labels: dict[str, str | float]


def stacked(scans: Sequence[Scan], key: str | None) -> Spectra:
    """`key` chooses a quantity."""
    if not scans:
        raise ValueError("it holds no spectrum")
    quantities = [*filter(None, dict.fromkeys(scan.quantity for scan in scans))]
    if key is not None and not quantities:
        raise cannot_apply(Option("key", key), "the file does not name its signal")
    if key.lower() not in quantities if key is not None else len(quantities) > 1:
        raise OptionError(f"it holds {quantities}; choose one with ", Option("key"))
    first, *others = scans = [scan for scan in scans if not key or scan.quantity == key.lower()]
    if not len(first.axis) or not np.isfinite(first.axis).all():
        raise ValueError("it has no channels, or their positions are not numbers")
    for number, scan in enumerate(others, 2):
        if scan.axis is not first.axis and (
            len(scan.axis) != len(first.axis) or axis_difference(first.axis, scan.axis)
        ):
            raise ValueError(
                f"its spectrum {number} has another axis than the first; export them on one axis"
            )
    names = dict.fromkeys(name for scan in scans for name, c in scan.labels.items() if c != "")
    return Spectra(
        np.stack([scan.values for scan in scans]),
        first.axis,
        {name: _column([scan.labels.get(name, "") for scan in scans]) for name in names},
        axis_unit=first.unit,
        _quantity=first.quantity,
    )


def _column(cells: list[str | float]) -> NDArray[Any]:
    if any(isinstance(cell, str) and cell for cell in cells):
        return np.array(cells, object)
    return np.array([np.nan if cell == "" else cell for cell in cells], np.float64)


def text_in(field: bytes) -> str:
    """Of a field of fixed length, which these Windows programs end with a NUL."""
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()
