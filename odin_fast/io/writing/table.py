"""What is known of an output before its rows come."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.rows.image import Image

Blocks = Iterator[NDArray[Any]]


class Table(NamedTuple):
    name: str
    length: int
    columns: Sequence[str] | NDArray[np.float64]  # names, or positions on the axis
    labels: dict[str, NDArray[Any]]
    unit: str | None = None
    image: Image | None = None  # for a cube; a CSV is always flat
    notes: Mapping[str, NDArray[Any]] = MappingProxyType({})  # as labels, but after the values

    def shape(self) -> tuple[int, ...]:
        return *(self.image.shape if self.image else [self.length]), len(self.columns)

    def has_holes(self) -> bool:
        return self.image is not None and self.length < self.image.shape[0] * self.image.shape[1]

    def georeference(self, kind: type) -> dict[Any, Any]:
        """If it came from the format whose keys are of this kind: `str` in ENVI, `int` in TIFF."""
        given = (self.image and self.image.georeference) or {}
        return {key: value for key, value in given.items() if isinstance(key, kind)}


def headings(labels: list[str], names: list[str]) -> Iterator[str]:
    """A label gives way to a column of the same name."""
    taken = set(names)
    for label in labels:
        heading = label
        while heading in taken or (heading != label and heading in labels):
            heading += " (label)"
        taken.add(heading)
        yield heading
