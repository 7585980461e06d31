"""Whether the same modes come out of another seed, or of other rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import orth, svdvals
from sklearn.base import clone

from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.analysis.one_pass import Array, Survey, latent_index, survey
from odin_fast.analysis.order import Declared
from odin_fast.estimators.parameters import is_count
from odin_fast.rows.spectra import LazyArray, Spectra, joined, stretches
from odin_fast.rows.splitter import Arrangement, Splitter

_NEAR_TIE = 1.2  # a ratio of variances; closer modes mix freely between fits, in PCA too


def stability(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    given: Any = None,
    weights: Any = None,
    seeds: int = 3,
    resamples: int = 3,
    groups: Any = None,
    arrangement: Arrangement = None,
) -> pd.DataFrame:
    """Fits the model again, to see whether each of its `modes` comes out the same.

    The table has the least |cosine| between each mode and its counterparts, where 1 is agreement.
    `seeds` counts fits to `X` from other seeds, and `resamples` fits to a random half of its 20
    blocks. Latents whose modes are within 20% in variance may turn into each other at
    no cost, so they share a `group` and are compared as a subspace, by its widest angle.

    Args:
        y: as for `fit`, if the model needs it.
        groups, arrangement: as for `ODIN.fit`. The blocks and the further fits both keep to them.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(200).values[:, ::10]
        >>> table = analysis.stability(LinearODIN(2).fit(x), x, seeds=1, resamples=2)
        >>> (table["resamples"] > 0.95).to_dict()
        {'z1': True, 'z2': True}
    """
    model, X = subject(model, X)
    declared = Declared(None, groups, arrangement)
    return stability_of(survey(model, X, given, weights, declared), y, seeds, resamples)


def stability_of(seen: Survey, y: Any, seeds: int, resamples: int) -> pd.DataFrame:
    require_counts(seeds=seeds, resamples=resamples)
    modes, random = seen.modes(), np.random.default_rng(0)
    ties = _near_ties(np.square(modes).sum(1))
    blocks = Splitter(seen.order.places[seen.order.rows.argsort()]).runs()

    def half() -> NDArray[np.bool_]:
        return np.isin(blocks, random.permutation(blocks.max() + 1)[: blocks.max() // 2 + 1])

    table = pd.DataFrame({"group": ties + 1}, latent_index(len(modes)))
    trials = {"seeds": [blocks >= 0] * seeds, "resamples": [half() for _ in range(resamples)]}
    for name, selections in trials.items():
        others = [_refitted(seen, y, rows, int(random.integers(2**31))) for rows in selections]
        if others:
            table[name] = np.min([_agreement(modes, other, ties) for other in others], 0)
    return table


def require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not (count == 0 or is_count(count)):
            raise ValueError(f"{name} must be a count from 0 up, got {count!r}")


def _refitted(seen: Survey, y: Any, is_chosen: NDArray[np.bool_], seed: int) -> Array:
    rows, model, order = seen.rows, seen.estimator, seen.order
    dtype = rows.read((0, 0)).cpu().numpy().dtype
    whole = LazyArray(lambda *span: rows.read(span).cpu().numpy(), rows.source.shape, dtype)
    chosen = np.flatnonzero(is_chosen)
    positions = None if order.pixels is None else order.pixels[chosen, ::-1].astype(np.float64)
    values = Spectra(joined(stretches(whole, is_chosen)), positions=positions)
    how: dict[str, Any] = {"arrangement": "unordered" if order.kind == "unordered" else None}
    if order.has_groups and np.ptp(groups := order.places[order.rows.argsort()][chosen]):
        how["groups"] = groups
    if y is not None:
        y = pd.DataFrame(rows.by_spectrum(y)).iloc[chosen]
    if (given := rows.given()) is not None and (varies := given[chosen].diff(dim=0).any(0)).any():
        how["given"] = given[chosen][:, varies]
    options: dict[str, Any] = {
        "n_components": model.n_components_,
        "random_state": seed,
        "distributed": False,
    }
    # These rows have been through the chain already, and any noise levels are for their channels.
    has_levels = np.ndim(model.get_params()["scaling"]) > 0
    options |= {"preprocessing": None} | (
        {"scaling": seen.model.affine.scale.numpy()} if has_levels else {}
    )
    other = survey(
        clone(model).set_params(**options).fit(values, y, **how), values, how.get("given"), None
    )
    units = other.model.affine.scale / seen.model.affine.scale
    return np.asarray(other.modes() * units.numpy())


def _near_ties(variances: Array) -> Any:
    """Numbers the stretches of neighbours that are nearly equal."""
    before, after = variances[:-1], variances[1:]
    apart = np.maximum(before, after) > _NEAR_TIE * np.minimum(before, after)
    return np.append(0, apart.cumsum())


def _agreement(modes: Array, others: Array, ties: Any) -> Array:
    agreement = np.zeros(len(modes))
    for tie in np.unique(ties):
        ours, theirs = (orth(m[ties == tie].T) for m in (modes, others))
        if ours.shape == theirs.shape and ours.size:
            agreement[ties == tie] = min(svdvals(ours.T @ theirs).min(), 1)
    return agreement
