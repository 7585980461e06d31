"""`LinearODIN.fit` against PCA solvers, each at its cheapest setting that is accurate enough."""

import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from bench import measure
from bench.conftest import Race
from bench.sets import indian_pines
from odin_fast import LinearODIN
from odin_fast.data import simulate_nv

Array = NDArray[Any]
Fit = Callable[[], Array]


def exact_components(x: Array, k: int) -> Array:
    mean = x.mean(0, dtype=np.float64)
    blocks = (block - mean for block in np.array_split(x, 64))
    return np.linalg.eigh(sum(block.T @ block for block in blocks))[1][:, : -k - 1 : -1].T


def aligned(components: Array, exact: Array) -> int:
    """How many components have |cos| above 1 - 1e-5 with the float64 answer."""
    cosines = (components * exact).sum(1) / np.linalg.norm(components.astype(np.float64), axis=1)
    return int((1 - np.abs(cosines) < 1e-5).sum())


def peers(x: Array, k: int, *, with_full_svd: bool) -> dict[str, dict[str, Fit]]:
    """Each peer's settings, cheapest first."""

    def scikit(solver: str, **options: int) -> Array:
        return PCA(k, svd_solver=solver, random_state=0, **options).fit(x).components_

    def low_rank(extra: int, iterations: int) -> Array:
        torch.manual_seed(0)
        return torch.pca_lowrank(torch.from_numpy(x), k + extra, niter=iterations)[2].T[:k].numpy()

    efforts = list(itertools.product((1, 2, 3, 5, 8), (3, 8)))
    direct = ["covariance_eigh", "arpack", *["full"] * with_full_svd]
    return {
        **{f"scikit-learn `{solver}`": {"": partial(scikit, solver)} for solver in direct},
        "scikit-learn `randomized`": {
            f", {extra} extra, {its} iterations": partial(
                scikit, "randomized", n_oversamples=extra, iterated_power=its
            )
            for its, extra in efforts
        },
        "`torch.pca_lowrank`": {
            f", {extra} extra, {its} iterations": partial(low_rank, extra, its)
            for its, extra in efforts
        },
    }


def fit(x: Array, k: int, race: Race, **options: Any) -> LinearODIN:
    return LinearODIN(k, device=race.device, **options).fit(x)


@pytest.mark.parametrize("data", ["simulated NV", "Indian Pines"])
def bench_time_to_alignment(race: Race, data: str) -> None:
    is_small = data == "Indian Pines"
    if is_small:
        x, k = indian_pines(), 8
    else:
        x, k = simulate_nv(race.size(144_000, 1500)).values, 5
    exact, ours = exact_components(x, k), partial(fit, x, k, race)
    assert aligned(ours().components_, exact) == k
    race.note(f"{ours().n_iter_} passes; {measure.extra_megabytes(ours, race.device):.0f} MB extra")

    rivals: dict[str, dict[str, measure.Work]] = {}
    for name, settings in peers(x, k, with_full_svd=is_small).items():
        setting = next((s for s, run in settings.items() if aligned(run(), exact) == k), None)
        if setting is None:
            race.note(f"{name} is not accurate enough")
        else:
            rivals[name + setting] = {"": settings[setting]}
    for solver, most in (("stiefel", None), ("adam", race.size(3000 if is_small else 200, 20))):
        models, run = [], partial(ours, solver=solver, max_iter=most)
        with warnings.catch_warnings(action="ignore"):
            took = measure.seconds(lambda: models.append(run()), torch.device("cpu"))  # noqa: B023
        found, passes = aligned(models[0].components_, exact), models[0].n_iter_
        if found == k:
            rivals[f"our `{solver}`, {passes} passes"] = {"": run}
        else:
            race.note(f"our `{solver}` has {found} of {k} after {passes} passes and {took:.0f} s")
    race.run(
        f"`krylov`, {data}, {len(x):,} x {x.shape[1]:,}, k={k}",
        ours,
        rivals,
        rounds=5,
        is_long=True,
    )


@pytest.mark.parametrize("grown", ["rows", "channels"])
def bench_growth(race: Race, grown: str) -> None:
    rows = race.size(14_400, 200)
    small = simulate_nv(rows).values
    large = simulate_nv(10 * rows).values
    if grown == "channels":
        large = large.reshape(rows, -1).copy()
        # Ten detectors see one sample: each repeats the spectrum with shot noise of its own.
        for detector in np.split(large, 10, axis=1):
            detector[:] = small + np.sqrt(small) * torch.randn(small.shape).numpy()
    race.note(f"{fit(small, 5, race).n_iter_} passes, and {fit(large, 5, race).n_iter_}")
    rival = {f"itself at ten times the {grown}": {"": partial(fit, large, 5, race)}}
    race.run(
        f"`krylov`, simulated NV, {rows:,} x 1,340, k=5",
        partial(fit, small, 5, race),
        rival,
        rounds=5,
    )
