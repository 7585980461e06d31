"""The one splitter, behind every held-out figure.

It puts the rows in a line on which those that resemble each other are neighbours, and holds out
whole runs of that line. Rows that must stay together share one place on it.
"""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from odin_fast.rows import replicates
from odin_fast.rows.image import Image
from odin_fast.rows.source import Rows, evenly, spread_runs
from odin_fast.rows.spectra import require_pixels

Arrangement = Literal["series", "unordered"] | tuple[int, int] | None
Numbers = NDArray[np.int64]

RUNS = 20
MOST_SEARCHED = 2**18  # rows, for replicates; among more, one that leaks does little harm
FEWEST_GROUPS = 10  # fewer than this may well be kinds of sample, not replicates
_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class Splitter:
    places: Numbers  # of all ranks' rows: from 0 up, with none left out

    @staticmethod
    def in_order(count: int) -> "Splitter":
        return Splitter(np.arange(count))

    @property
    def n_places(self) -> int:
        return int(self.places.max(initial=-1)) + 1

    @property
    def has_groups(self) -> bool:
        return self.n_places < len(self.places)

    def among(self, chosen: NDArray[np.bool_]) -> "Splitter":
        return Splitter(_ranks(self.places[chosen]))

    def of(self, rows: Rows) -> "Splitter":
        """For all ranks' `rows`, which were chosen from those that this one splits."""
        own = torch.from_numpy(rows.numbers + rows.origin)
        return Splitter(_ranks(self.places[rows.group.concatenate(own).numpy()]))

    def runs(self, most: int = RUNS) -> Numbers:
        """Which of so many equal stretches of the line each row is in."""
        return self.places * min(most, self.n_places) // self.n_places

    def folds(self, count: int) -> Numbers:
        return dealt(self.runs(), count)

    def held_out(self, count: int, most: int) -> NDArray[np.bool_]:
        """About `count` rows in 20 runs, and never more than `most`, which may mean none."""
        sizes = np.bincount(self.places)
        eligible = np.flatnonzero(sizes <= max(count, 2 * np.median(sizes)))
        wanted = np.clip(round(count / sizes[eligible].mean()), 1, len(eligible))
        chosen = eligible[spread_runs(len(eligible), wanted, RUNS)]
        return np.isin(self.places, chosen[sizes[chosen].cumsum() <= most])

    def sample(self, count: int, runs: int) -> NDArray[np.bool_]:
        """Up to `count` rows from all along the line."""
        total, chosen = len(self.places), np.zeros(len(self.places), bool)
        in_line = self.places.argsort(kind="stable")
        chosen[in_line[spread_runs(total, min(count, total), runs)]] = True
        return chosen

    def scattered(self, is_eligible: NDArray[np.bool_], most: int) -> NDArray[np.bool_]:
        """Up to `most` of these rows, from all along the line."""
        eligible, chosen = np.flatnonzero(is_eligible), np.zeros(len(self.places), bool)
        in_line = eligible[self.places[eligible].argsort(kind="stable")]
        chosen[in_line[evenly(len(in_line), most)]] = True
        return chosen

    def with_replicates(self, points: Tensor) -> "Splitter":
        """With near-identical rows together. `points` stand for the rows."""
        copies, near = replicates.pairs(points)
        if self.has_groups:  # chance pairs could chain all the given groups into one
            return self._joining(np.hstack([copies, near]), most=_LONGEST_CHAIN, fewest=2) or self
        copied = self._joining(copies, most=self.n_places, fewest=2) or self
        joined = copied._joining(near, most=self.n_places, fewest=FEWEST_GROUPS)
        if joined is None and len(np.unique(near)) > copied.n_places / 2 >= FEWEST_GROUPS:
            warnings.warn(
                f"the spectra fall into under {FEWEST_GROUPS} tight clusters, so the held-out "
                "errors and limits hold only for more spectra of those. If they are replicates of "
                "so few samples, say so with `groups`.",
                stacklevel=2,
            )
        return joined or copied

    def _joining(self, pairs: replicates.Pairs, *, most: int, fewest: int) -> "Splitter | None":
        """Joins up to `most` places at a time; None if fewer than `fewest` would be left."""
        if not pairs.size:
            return self
        links = coo_array((np.ones(pairs.shape[1]), self.places[pairs]), (self.n_places,) * 2)
        labels = connected_components(links, directed=False)[1]
        labels = np.where(np.bincount(labels)[labels] <= most, labels, -1 - np.arange(len(labels)))
        joined = self.grouped(labels[self.places])
        return joined if joined.n_places >= fewest else None

    def stratified(self, classes: Numbers) -> "Splitter":
        """With each class spread along the whole line, in its own order, so that no run holds all
        of one."""
        of_place = classes[np.unique(self.places, return_index=True)[1]]
        shares = np.empty(self.n_places)
        for kind in np.unique(of_place):
            count = (is_own := of_place == kind).sum()
            shares[is_own] = (np.arange(count) + 0.5) / count
        return Splitter(shares.argsort(kind="stable").argsort()[self.places])

    def grouped(self, labels: Numbers) -> "Splitter":
        """Each group stands where the first of its rows did."""
        labels = _ranks(labels)
        firsts = np.full(labels.max() + 1, self.n_places)
        np.minimum.at(firsts, labels, self.places)
        return Splitter(_ranks(firsts[labels]))


def dealt(runs: Numbers, folds: int) -> Numbers:
    """Each run's fold. They are dealt out in rounds, so that each fold covers the whole line.

    Each round's start skips one more fold than the last did. At any regular stride, one fold could
    hold the same stretch of every cycle of a repeated experiment, and the others nothing like it.
    """
    rounds = runs // folds
    return (runs + rounds * (rounds + 1) // 2) % folds


def splitter_of(
    rows: Rows,
    groups: Numbers | None,
    arrangement: Arrangement,
    device: torch.device,
    most_searched: int = MOST_SEARCHED,
) -> Splitter:
    """`groups` numbers all ranks' rows. Replicates are sought among at most `most_searched`."""
    count, image = rows.total, _image(arrangement, rows)
    splitter = Splitter(_along_a_curve(image) if image else np.arange(count))
    is_searched = count <= min(most_searched, MOST_SEARCHED) and replicates.may_abound(rows, device)
    is_unordered = isinstance(arrangement, str) and arrangement == "unordered"
    if is_searched or is_unordered:
        points = replicates.sketch(rows, device)
    if is_unordered:  # a shuffle that follows from the values, and not their order
        by_value = points[:, 0].argsort(stable=True).argsort().numpy()
        splitter = Splitter(np.random.default_rng(0).permutation(count)[by_value])
    if groups is not None:
        splitter = splitter.grouped(groups)
    if is_searched:
        splitter = splitter.with_replicates(points)
        rows.group.broadcast(torch.from_numpy(splitter.places))  # whatever each rank's rounding
    return splitter


def _image(arrangement: Arrangement, rows: Rows) -> Image | None:
    if arrangement is None:
        return rows.image
    if isinstance(arrangement, str) and arrangement in ("series", "unordered"):
        return None
    shape = np.asarray(arrangement)
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 1:
        raise ValueError(
            "arrangement must be 'series', 'unordered' or an image's (height, width), got "
            f"{arrangement!r}"
        )
    if rows.image and rows.image.shape == tuple(shape):  # which may have holes
        return rows.image
    require_pixels(shape, rows.total)
    return Image((int(shape[0]), int(shape[1])), np.arange(rows.total))


def _along_a_curve(image: Image) -> Numbers:
    """Each pixel's place on a Hilbert curve, of which any run is a compact tile."""
    y, x = np.divmod(image.pixels, image.shape[1])
    distance = np.zeros_like(x)
    for level in reversed(range(int(max(image.shape) - 1).bit_length())):
        side = 1 << level
        (is_right, x), (is_lower, y) = np.divmod(x, side), np.divmod(y, side)
        distance = 4 * distance + (3 * is_right ^ is_lower)
        # In the first and the last quarter, the curve is mirrored in one of the diagonals.
        mirrored = np.where(is_right, (side - 1 - y, side - 1 - x), (y, x))
        x, y = np.where(is_lower, (x, y), mirrored)
    return _ranks(distance)


def _ranks(values: Numbers) -> Numbers:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)
