"""When and where the rows were measured, and so which of them are neighbours."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from odin_fast.estimators.samples import groups_or_samples, own_ids
from odin_fast.io.known import lined_up, numbers_of
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.spectra import Spectra
from odin_fast.rows.splitter import Arrangement, Numbers, Splitter, splitter_of

# At the start of the name, as an "exposure time" is a setting. A bare t may be a temperature.
_TIME_NAME = re.compile(
    r"(?i)(time|times|timestamp|date|datetime|elapsed|delay|t[\W_]+([fpnµum]?s|min|h))(?![a-z0-9])"
)


class Declared(NamedTuple):
    """What the user said of the rows."""

    known: Any = None
    groups: Any = None
    arrangement: Arrangement = None


class Order(NamedTuple):
    kind: Literal["series", "image", "unordered"]
    rows: Numbers  # along the line
    places: Numbers  # of those; a group shares one
    clock: pd.Index | None = None  # the time of each row, if times were read: numbers or dates
    time_names: tuple[str, ...] = ()  # of all the columns that tell it
    pixels: Numbers | None = None  # (N, 2): the row and column of each, in an image

    @property
    def has_groups(self) -> bool:
        return bool(self.places[-1] + 1 < len(self.places))

    @property
    def times(self) -> NDArray[np.float64]:
        """When the rows on the line were measured, which groups may mix; or how far along it."""
        if self.clock is not None:
            return np.asarray(numbers_of(self.clock.to_series(), from_first=True))[self.rows]
        return (self.rows if self.kind == "series" else np.arange(len(self.rows))).astype(float)

    @property
    def course(self) -> str:
        """What the line stands for. A file's order need not be that of measurement."""
        if self.clock is not None:
            return "time"
        return "position" if self.kind == "image" else "the order of the rows"


def order_of(X: Any, rows: Rows, latents: NDArray[Any], declared: Declared) -> Order:
    """The fit's own line, with replicates together; but times, if there are any, set its order."""
    known, groups, arrangement = declared
    labels = groups_or_samples(groups, X, rows)
    places = splitter_of(rows, labels, arrangement, CPU).places
    shape = rows.image.shape if arrangement is None and rows.image else arrangement
    if shape is not None and not isinstance(shape, str):
        numbers = rows.image.pixels if rows.image else np.arange(len(rows))
        line, pixels = places.argsort(kind="stable"), np.c_[np.divmod(numbers, shape[1])]
        return Order("image", line, places[line], pixels=pixels)
    if clocks := _clocks_of(X, known, len(rows)):
        clock = next(iter(clocks.values()))
        ranks = clock.argsort(kind="stable").argsort()
        places = Splitter(ranks).grouped(places).places
        line = np.lexsort([ranks, places])
        return Order("series", line, places[line], clock, tuple(clocks))
    if arrangement == "unordered":  # a line that follows from the values alone
        line = np.lexsort([latents[:, 0], places])
        return Order("unordered", line, places[line])
    line = places.argsort(kind="stable")
    return Order("series", line, places[line])


def columns_beside(X: Any, known: Any, count: int) -> dict[str, pd.Series]:
    """The spectra's own labels, the known variables, and the index of either."""
    own = pd.DataFrame(X.labels if isinstance(X, Spectra) else {})
    given = lined_up({} if known is None else known, X, count, "known")
    columns = {**dict(own.items()), **dict(given.items())}
    for index in own_ids(given), own_ids(X) if isinstance(X, pd.DataFrame) else None:
        if index is not None and len(index) == count and index.nlevels == 1:
            unnamed = "time" if isinstance(index, pd.DatetimeIndex) else "sample"
            columns[str(index.name or unnamed)] = index.to_series()
    return columns


def _clocks_of(X: Any, known: Any, count: int) -> dict[str, pd.Index]:
    clocks = {}
    for name, column in columns_beside(X, known, count).items():
        times = _as_times(name, column)
        # A few values that take turns are a setting, such as how long each sample was dried.
        if times is not None and times.nunique() > (4 if _is_sorted(times) else count / 2):
            clocks[name] = times
    return clocks


def _is_sorted(times: pd.Index) -> bool:
    return bool(times.is_monotonic_increasing or times.is_monotonic_decreasing)


def _as_times(name: str, column: pd.Series) -> pd.Index | None:
    """Dates under any name, or numbers under a name for time."""
    values = numbers_of(column, from_first=True)
    if values is None or not np.isfinite(values).all():
        return None
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column, name=name)
    if pd.to_numeric(column, errors="coerce").isna().all():
        dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        if dates.notna().all():
            return pd.DatetimeIndex(dates, name=name).tz_localize(None)
    return pd.Index(values, name=name) if _TIME_NAME.match(name) else None
