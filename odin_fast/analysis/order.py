"""The rows in a line on which those that resemble each other are neighbours."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.fitting import targets
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.splitter import Arrangement, Numbers, splitter_of


class Order(NamedTuple):
    kind: Literal["series", "image", "unordered"]
    rows: Numbers  # along the line
    places: Numbers  # of those; a group shares one

    @property
    def has_groups(self) -> bool:
        return self.places[-1] + 1 < len(self.places)

    @property
    def times(self) -> Numbers:
        """When the rows on the line were measured, which groups may mix; or how far along it."""
        return self.rows if self.kind == "series" else np.arange(len(self.rows))

    @property
    def course(self) -> str:
        """What the line stands for."""
        return "position" if self.kind == "image" else "time"


def order_of(rows: Rows, latents: NDArray[Any], groups: Any, arrangement: Arrangement) -> Order:
    """Unordered rows get a line that follows from their values alone."""
    labels = None if groups is None else targets.groups(groups, rows)
    places = splitter_of(rows, labels, arrangement, CPU, most_searched=0).places
    if isinstance(arrangement, str) and arrangement == "unordered":
        line = np.lexsort([latents[:, 0], places])
        return Order("unordered", line, places[line])
    is_series = isinstance(arrangement, str) or (arrangement is None and rows.image is None)
    line = places.argsort(kind="stable")
    return Order("series" if is_series else "image", line, places[line])
