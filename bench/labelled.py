"""The labelled sets as training rows and fresh ones, and the PLS that they are judged against."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GroupKFold

Array = NDArray[Any]
_DRAWS, _FRESH, _MOST_COMPONENTS = 3, 1 / 3, 25


class Labelled(NamedTuple):
    x: Array
    y: Array
    groups: Array

    def where(self, chosen: Array) -> "Labelled":
        return Labelled(*(part[chosen] for part in self))

    def drawn(self, seed: int) -> tuple["Labelled", "Labelled"]:
        """The rest, and a random third of the groups."""
        names = np.random.default_rng(seed).permutation(np.unique(self.groups))
        is_fresh = np.isin(self.groups, names[: round(_FRESH * len(names))])
        return self.where(~is_fresh), self.where(is_fresh)


class Case(NamedTuple):
    target: str
    train: Labelled
    fresh: Labelled


def cases(path: Path) -> Iterator[Case]:
    """Each target on the set's published split, or else on three random ones. Of several
    instruments, each has one of those."""
    with np.load(path) as file:
        data = dict(file)
    count = len(data["x"])
    if "y_names" in data:
        targets = dict(zip(data["y_names"], data["y"].T, strict=True))
    else:  # one array a target
        targets = {n: v for n, v in data.items() if "train" in data and v.shape == (count,)}
        targets.pop("train", None)
    is_fresh = data["test"] if "test" in data else ~data["train"] if "train" in data else None
    for name, y in targets.items():
        rows = Labelled(data["x"].astype(float), y, data.get("group", np.arange(count)))
        has = np.isfinite(y)
        if is_fresh is not None:
            yield Case(str(name), rows.where(has & ~is_fresh), rows.where(has & is_fresh))
            continue
        for seed in range(_DRAWS):
            yield Case(
                str(name), *rows.where(has & (data.get("instrument", seed) == seed)).drawn(seed)
            )


def _snv(x: Array) -> Array:
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


_TREATMENTS: list[Callable[[Array], Array]] = [
    lambda x: x,
    _snv,
    lambda x: savgol_filter(x, 11, 2, 1),
    lambda x: savgol_filter(x, 11, 2, 2),
    lambda x: savgol_filter(_snv(x), 11, 2, 1),
    lambda x: savgol_filter(_snv(x), 11, 2, 2),
]


def _by_components(x: Array, y: Array, fresh: Array, most: int) -> Array:
    """(most, N, d): scikit-learn's PLS with 1, 2, ... components."""
    pls = PLSRegression(most, scale=False).fit(x, y)
    parts = pls.transform(fresh).T[..., None] * pls.y_loadings_.T[:, None]
    return y.mean(0) + parts.cumsum(0)


def tuned_pls(train: Labelled, fresh: Array, loss: Callable[..., Array] | None = None) -> Array:
    """Its predictions, with the preprocessing and the components that ten grouped folds choose."""
    y, loss = train.y.reshape(len(train.y), -1), loss or (lambda a, b: np.square(a - b).sum(2))
    most = min(_MOST_COMPONENTS, len(np.unique(train.groups)) // 2)
    folds = list(GroupKFold(10, shuffle=True, random_state=0).split(y, groups=train.groups))
    errors = [
        sum(loss(_by_components(x[a], y[a], x[b], most), y[b]).sum(1) for a, b in folds)
        for x in (treat(train.x) for treat in _TREATMENTS)
    ]
    best, less_one = np.unravel_index(np.argmin(errors), np.shape(errors))
    treat = _TREATMENTS[best]
    predicted = _by_components(treat(train.x), y, treat(fresh), less_one + 1)[-1]
    return predicted.reshape(len(fresh), *train.y.shape[1:])


def error(predicted: Array, true: Array) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - true))))
