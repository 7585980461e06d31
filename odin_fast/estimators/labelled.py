"""What the regressor and the classifier share: which rows they learn from, and their flags."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from odin_fast.estimators import base, intake, samples
from odin_fast.estimators.principal import PrincipalEstimator
from odin_fast.fitting import wild
from odin_fast.fitting.calibration import Labelled
from odin_fast.model import file
from odin_fast.model.calibration import Fate, Record
from odin_fast.model.limits import LEVEL
from odin_fast.preprocessing.step import Step
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.splitter import Arrangement, Numbers, Splitter, splitter_of

_MOST_ROWS, _MOST_VALUES = 4096, 2**26
FEWEST_SAMPLES = 3
_WILD = "a spectrum that is blank, stuck at one value or far from all the others"


class Pool(NamedTuple):
    """All the ranks' rows, of which a fit may take any that have a label."""

    rows: Rows
    splitter: Splitter
    ids: list[int | str]
    numbers: Numbers  # as `set_aside_` counts them
    fates: NDArray[np.int8]


class History(NamedTuple):
    grouping: Literal["given", "ids", None]  # of the folds
    standards: list[int]  # how many each transfer had


class Checked(NamedTuple):
    """Some rows' outputs, and for each of some checks, how many times its limit they are."""

    outputs: NDArray[np.float64]
    ratios: NDArray[np.float64]
    checks: list[str]

    def times_limit(self) -> NDArray[np.float64]:
        return np.asarray(self.ratios.max(1))

    def reasons(self) -> NDArray[Any]:
        """The worst first. A row that is under every limit has none."""
        reasons = np.full(len(self.ratios), "", object)
        for row in np.flatnonzero(self.times_limit() > 1):
            failed = sorted(zip(self.ratios[row], self.checks, strict=True), reverse=True)
            reasons[row] = "; ".join(
                f"{check} ({max(ratio, 1.01):,.2f} times the limit)"
                for ratio, check in failed
                if ratio > 1
            )
        return reasons


class LabelledEstimator(PrincipalEstimator):
    target_names_: list[str]
    _ids: list[int | str]  # of the rows in the records
    _history: History

    def __init__(
        self,
        n_components: int | float | Literal["auto"] = "auto",
        *,
        preprocessing: Sequence[Step] | None = None,
        scaling: Literal["channel", "poisson"] | ArrayLike | None = None,
        limit_level: float = LEVEL,
        device: str | torch.device = "auto",
        distributed: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.preprocessing = preprocessing
        self.scaling = scaling
        self.limit_level = limit_level
        self.device = device
        self.distributed = distributed
        self.random_state = random_state

    def _check_arguments(self, y: Any) -> None:
        self._check_parameters()
        if y is None:
            kind = base.kind_of(self)
            raise ValueError(f"{kind} requires y to be passed, but the target y is None")

    def _screened(
        self,
        X: Any,
        y: Any,
        known: Tensor,
        fitting: tuple[Rows, torch.device, int],
        groups: ArrayLike | None,
        arrangement: Arrangement,
        exclude: Any,
    ) -> Pool:
        """Fits the components, without wild spectra. `known` has all the ranks' labels."""
        (rows, device, seed), flat = fitting, intake.flattened(X)
        base.check_enough_rows(rows, 1)
        numbers = intake.row_numbers(X, rows, np.arange(rows.total))
        ids = samples.ids_of(flat, y, rows, numbers)
        if groups is None:
            together = self._replicates(samples.replicates_among(ids, known.numpy()), known)
            self._history = History(None if together is None else "ids", [])
        else:
            together = samples.groups_of(groups, flat, rows)
            self._history = History("given", [])
        splitter = splitter_of(rows, together, arrangement, device)
        if isinstance(exclude, pd.Series) and exclude.dtype == bool:
            exclude = samples.paired(exclude, flat, "exclude")
        fates = np.where(samples.are_among(ids, exclude), Fate.EXCLUDED, Fate.KEPT).astype(np.int8)

        def fit_components() -> NDArray[np.bool_]:
            # A spectrum is usual only if it is like those that the calibrations saw.
            has = known.isfinite().any(1).numpy() & (fates == Fate.KEPT)
            self._fit_components(rows.where(has), splitter.among(has), device, seed, earlier=None)
            return np.asarray(has)

        self._require_labels(known, splitter, fates)
        has = fit_components()
        odd = wild.odd_rows(rows.where(has), self._model().affine.to(device))
        if len(odd):
            fates[np.flatnonzero(has)[odd]] = Fate.WILD
            self._require_labels(known, splitter, fates)
            has = fit_components()
        self._warn_of_spikes(rows.where(has), stacklevel=3)
        return Pool(rows, splitter, ids, numbers, fates)

    def _replicates(self, by_id: Numbers, known: Tensor) -> Numbers | None:
        """Too few IDs to cross-validate over name batches or kinds, and not samples."""
        labelled = by_id[known.isfinite().any(1).numpy()]
        return by_id if FEWEST_SAMPLES <= len(np.unique(labelled)) < len(labelled) else None

    def _require_labels(self, known: Tensor, splitter: Splitter, fates: NDArray[np.int8]) -> None:
        for name, has in zip(self.target_names_, known.isfinite().numpy().T, strict=True):
            has = has & (fates == Fate.KEPT)
            if (places := splitter.among(has).n_places) < 2 or has.sum() < FEWEST_SAMPLES:
                raise ValueError(
                    f"{name!r} has {has.sum()} labels in {places} groups, and needs "
                    f"{FEWEST_SAMPLES} in 2 at the least"
                )

    def _labelled(self, pool: Pool, column: Tensor) -> Labelled:
        """The rows for one target, with those that are left out of its fit."""
        (rows, splitter, _, _, fates), has = pool, column.isfinite().numpy()
        most = min(_MOST_ROWS, _MOST_VALUES // rows.width + 64)
        is_kept = splitter.scattered(has & (fates == Fate.KEPT), most)
        is_used = is_kept | splitter.scattered(has & (fates != Fate.KEPT), most)
        runs = np.zeros(rows.total, np.int64)
        runs[is_kept] = splitter.among(is_kept).runs()
        x = rows.group.concatenate(rows.where(is_used).gathered(CPU, torch.float64))
        if not x.isfinite().all():
            raise rows.refuse_non_finite()
        order = splitter.places[is_used].argsort(kind="stable")
        places = np.flatnonzero(is_used)[order]
        scale, level = torch.tensor(self._scale), float(self.limit_level)
        return Labelled(x[order], column[places], places, runs[places], fates[places], scale, level)

    def _noted(self, pool: Pool, records: list[Record]) -> list[Record]:
        """Keeps the IDs of the records' rows, which then count among those. Warns of any that were
        set aside."""
        places = torch.cat([record.rows for record in records]).unique().numpy()
        self._ids = [pool.ids[place] for place in places]
        aside = [np.flatnonzero(pool.fates == Fate.WILD)]
        _warn_of(pool, aside[0], _WILD)
        for name, record in zip(self.target_names_, records, strict=True):
            aside.append(np.sort(record.rows[record.fates == Fate.GROSS].numpy()))
            _warn_of(pool, aside[-1], f"a value of {name!r} far from what the spectrum predicts")
        self.set_aside_ = pool.numbers[np.unique(np.concatenate(aside))]
        return [r._replace(rows=torch.tensor(places.searchsorted(r.rows.numpy()))) for r in records]

    def _checked(self, X: Any, rows: Rows | None = None) -> Checked:
        flat = intake.flattened(X) if rows is None else X
        rows = base.model_and_rows(self, flat)[1] if rows is None else rows
        outputs, ratios = (np.concatenate(p) for p in zip(*self._blocks(rows), strict=True))
        checks = ["Q: it has something that the training spectra lack"]
        checks += ["T2: it has an extreme amount of something that they have", *self._checks()]
        return Checked(base.with_holes(X, flat, outputs), base.with_holes(X, flat, ratios), checks)

    def _blocks(self, rows: Rows) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        model = base.model_of(self)
        assert model.limits is not None
        for block in model.with_latents(rows):
            for x, z, given in block.pieces():
                q = model.residuals(x, z, given).square_().sum(1) / model.limits.q
                t2 = model.limits.cloud.t_squared(z) / model.limits.t2
                outputs, ratios = self._outputs(x)
                yield outputs.numpy(), torch.stack([q, t2, *ratios], 1).nan_to_num(0).numpy()

    def _plain(self, X: Any, outputs: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        """With no checks, which would cost as much again."""
        rows = base.model_and_rows(self, flat := intake.flattened(X))[1]
        return base.with_holes(X, flat, outputs_for(rows, outputs))

    def _outputs(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """And a ratio for each of the `_checks`."""
        raise NotImplementedError

    def _checks(self) -> list[str]:
        raise NotImplementedError

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes, tensors = super()._contents()
        return attributes | base.own(self, "_ids", "_history"), tensors

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self._ids, self._history = saved.attributes["_ids"], History(*saved.attributes["_history"])


def _warn_of(pool: Pool, places: Numbers, why: str) -> None:
    if not len(places):
        return
    ids = [pool.ids[place] for place in places]
    are_rows = pool.ids == pool.numbers.tolist()
    noun = ("row" if are_rows else "sample") + "s" * (len(set(ids)) > 1)
    warnings.warn(
        f"set aside {noun} {samples.listed(ids)}{' (counting from 0)' * are_rows}, with {why}; "
        "see set_aside_",
        stacklevel=5,
    )


def outputs_for(rows: Rows, outputs: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
    table = torch.cat([outputs(x) for x in rows.small_blocks(values=2**18)])
    if not table.isfinite().all():
        raise rows.refuse_non_finite()
    return table.numpy()


def checked(estimator: LabelledEstimator, X: Any, rows: Rows | None = None) -> Checked:
    """`rows` are those of `X`, if the caller has them."""
    return estimator._checked(X, rows)


def history_of(estimator: LabelledEstimator) -> History:
    return estimator._history


def ids_of(estimator: LabelledEstimator, record: Record) -> list[int | str]:
    return [estimator._ids[row] for row in record.rows.tolist()]
