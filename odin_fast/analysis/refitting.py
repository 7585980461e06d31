"""Whether the same modes come out of another seed, or of other rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth, svdvals
from sklearn.base import clone

from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.analysis.one_pass import Array, Survey, latent_index, survey
from odin_fast.estimators.parameters import is_count
from odin_fast.rows.source import numbers_in
from odin_fast.rows.spectra import LazyArray, joined

_BLOCKS = 20
_NEAR_TIE = 1.2


def stability(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    given: Any = None,
    weights: Any = None,
    seeds: int = 3,
    resamples: int = 3,
) -> pd.DataFrame:
    """Fits the model again, to see whether each of its `modes` comes out the same.

    The table has the least |cosine| between each mode and its counterparts, where 1 is agreement.
    `seeds` counts fits to `X` from other seeds, and `resamples` fits to a random half of its 20
    contiguous blocks. Latents whose modes are within 20% in variance may turn into each other at
    no cost, so they share a `group` and are compared as a subspace, by its widest angle.

    Args:
        y: as for `fit`, if the model needs it.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> x = data.simulate_nv(200).values[:, ::10]
        >>> table = analysis.stability(LinearODIN(2).fit(x), x, seeds=1, resamples=2)
        >>> (table["resamples"] > 0.95).to_dict()
        {'z1': True, 'z2': True}
    """
    model, X = subject(model, X)
    return stability_of(survey(model, X, given, weights), y, seeds, resamples)


def stability_of(seen: Survey, y: Any, seeds: int, resamples: int) -> pd.DataFrame:
    require_counts(seeds=seeds, resamples=resamples)
    rows, modes, random = seen.rows, seen.modes(), np.random.default_rng(0)
    groups = _near_ties(np.square(modes).sum(1))
    edges = np.linspace(0, len(rows), min(_BLOCKS, len(rows)) + 1).astype(int).tolist()

    def half() -> list[tuple[int, int]]:
        chosen = np.sort(random.permutation(len(edges) - 1)[: len(edges) // 2])
        return [(edges[block], edges[block + 1]) for block in chosen]

    table = pd.DataFrame({"group": groups + 1}, latent_index(len(modes)))
    trials = {"seeds": [[(0, len(rows))]] * seeds, "resamples": [half() for _ in range(resamples)]}
    for name, selections in trials.items():
        others = [_refitted(seen, y, spans, int(random.integers(2**31))) for spans in selections]
        if others:
            table[name] = np.min([_agreement(modes, other, groups) for other in others], 0)
    return table


def require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not (count == 0 or is_count(count)):
            raise ValueError(f"{name} must be a count from 0 up, got {count!r}")


def _refitted(seen: Survey, y: Any, spans: Sequence[tuple[int, int]], seed: int) -> Array:
    rows, model = seen.rows, seen.estimator
    dtype = rows.read((0, 0)).cpu().numpy().dtype
    whole = LazyArray(lambda *span: rows.read(span).cpu().numpy(), rows.source.shape, dtype)
    values = joined([(whole, *span) for span in spans])
    chosen, how = numbers_in(spans), {}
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
    """Numbers the runs of neighbours that are nearly equal."""
    before, after = variances[:-1], variances[1:]
    apart = np.maximum(before, after) > _NEAR_TIE * np.minimum(before, after)
    return np.append(0, apart.cumsum())


def _agreement(modes: Array, others: Array, groups: Any) -> Array:
    agreement = np.zeros(len(modes))
    for group in np.unique(groups):
        ours, theirs = (orth(m[groups == group].T) for m in (modes, others))
        if ours.shape == theirs.shape and ours.size:
            agreement[groups == group] = min(svdvals(ours.T @ theirs).min(), 1)
    return agreement
