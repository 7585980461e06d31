"""Where spectra lie in an image."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.spectra import Spectra

_SPARSEST = 20  # pixels for each spectrum


class Image(NamedTuple):
    shape: tuple[int, int]
    pixels: NDArray[np.int64]  # each spectrum's, counted row by row; those of holes are lacking
    # For a map, the x of its first and last column, and the y of its first and last row.
    corners: tuple[float, float, float, float] | None = None
    georeference: dict[Any, Any] | None = None  # as its file gave it, to be written back

    def filled(self, values: NDArray[Any]) -> NDArray[Any]:
        """(height, width, ...), with NaN in the holes."""
        real = np.result_type(values.dtype, np.float32)
        image = np.full((self.shape[0] * self.shape[1], *values.shape[1:]), np.nan, real)
        image[self.pixels] = values
        return image.reshape(*self.shape, *values.shape[1:])

    def by_spectrum(self, values: Any) -> Any:
        """Of what is given for each pixel, flat or not, the spectra's part. All else is left."""
        values = on_host(values)
        if isinstance(values, dict):
            return {name: self.by_spectrum(column) for name, column in values.items()}
        shape, size = tuple(np.shape(values)), self.shape[0] * self.shape[1]
        if shape[:1] == (len(self.pixels),) or not (
            shape[:2] == self.shape or shape[:1] == (size,)
        ):
            return values
        if hasattr(values, "iloc") and len(values) == size:
            return values.iloc[self.pixels].reset_index(drop=True)
        array = np.asanyarray(values)
        return array.reshape(size, *shape[1 if shape[0] == size else 2 :])[self.pixels]


def image_of(spectra: Spectra, group: Group | None = None) -> Image | None:
    """Of all the ranks' spectra. None unless each has a pixel of its own."""
    group = group or Group()
    kinds = group.gather(*(spectra.image_shape or (0, 0)), spectra.positions is not None)
    (height, width, has_positions), image = kinds[0], None
    if any(kind != kinds[0] for kind in kinds):
        return None
    if height:
        own = torch.from_numpy(spectra.row_numbers().astype(np.int64))
        image = Image((height, width), group.concatenate(own).numpy(), None, spectra._georeference)
    elif has_positions:
        image = _on_a_grid(group.concatenate(torch.tensor(spectra.positions)).numpy())
    if image is None or image.pixels.max(initial=0) >= image.shape[0] * image.shape[1]:
        return None
    return image if len(np.unique(image.pixels)) == len(image.pixels) else None


def _on_a_grid(positions: NDArray[np.float64]) -> Image | None:
    x, y = positions.T
    columns, rows = _grid_numbers(x), _grid_numbers(y)
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    if min(height, width) < 2 or height * width > _SPARSEST * len(positions):
        return None
    is_sparse = height * width > 2 * len(positions)
    if is_sparse and not (_is_evenly_spaced(x, columns) and _is_evenly_spaced(y, rows)):
        return None
    return Image((height, width), rows * width + columns, (x.min(), x.max(), y.min(), y.max()))


def _is_evenly_spaced(coordinates: NDArray[np.float64], numbers: NDArray[np.int64]) -> bool:
    """Scattered points stray from any grid by about 0.3 of its step."""
    step, start = np.polyfit(numbers, coordinates, 1)
    return bool(np.std(coordinates - start - step * numbers) < 0.1 * step)


def _grid_numbers(coordinates: NDArray[np.float64]) -> NDArray[np.int64]:
    """A stage is not exact, so steps far below the usual one are no steps."""
    order = coordinates.argsort()
    steps = np.diff(coordinates[order])
    if not steps.any():
        return np.zeros(len(coordinates), np.int64)
    ranked = np.sort(steps)
    usual = ranked[np.cumsum(ranked).searchsorted(ranked.sum() / 3)]  # by the ground they cover
    return np.r_[0, np.round(steps / usual).cumsum()].astype(np.int64)[order.argsort()]
