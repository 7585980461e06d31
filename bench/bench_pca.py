"""Whole calls on float32, beside those of scikit-learn's `PCA` that they stand in for."""

import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from threadpoolctl import ThreadpoolController

from bench import measure
from bench.bench_fits import note_errors, odin
from bench.bench_linear import Array, aligned, exact_components
from bench.conftest import Race
from bench.sets import indian_pines, nv
from odin_fast import LinearODIN
from tests.processes import PYTHON


@pytest.mark.parametrize("solver", ["auto", "ridge"])
def bench_large_fit(race: Race, solver: str) -> None:
    x, model = nv(race.size(144_000, 1000)), odin(5, race, solver=solver)
    assert model.fit(x).prefix_errors_[1] < 0.9 * model.pca_prefix_errors_[1]
    note_errors(race, model)
    rivals = {
        "`covariance_eigh`": {"": partial(PCA(5, svd_solver="covariance_eigh").fit, x)},
        "default `PCA`": {"": partial(PCA(5).fit, x)},
    }
    call = "ODIN(5)" if solver == "auto" else f'ODIN(5, solver="{solver}")'
    work = f"`{call}.fit`, simulated NV, {len(x):,} x 1,340"
    race.run(work, partial(model.fit, x), rivals, rounds=7, is_long=True, rests=True)


def fitting(pca: PCA, x: Array) -> dict[str, measure.Work]:
    """On small data NumPy's threads and SciPy's can get in each other's way."""
    pools = ThreadpoolController().select(internal_api="openblas")
    return {
        "as it comes": partial(pca.fit, x),
        "one thread": pools.wrap(limits=1)(lambda: pca.fit(x)),
    }


def bench_small_fit(race: Race, request: pytest.FixtureRequest) -> None:
    if (path := request.config.option.soil) is None:
        pytest.skip("needs --soil")
    with np.load(path) as file:
        x, model = file["x"].astype(np.float32), odin(6, race)
    assert (model.fit(x).prefix_errors_ / model.pca_prefix_errors_).mean() < 0.9
    rivals = {
        "default `PCA`": fitting(PCA(6), x),
        "`covariance_eigh`": fitting(PCA(6, svd_solver="covariance_eigh"), x),
    }
    work = f"`ODIN(6).fit`, `soil_nir`, {len(x):,} x {x.shape[1]:,}"
    race.run(work, partial(model.fit, x), rivals, rounds=21, rests=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def bench_linear_fit(race: Race, dtype: str) -> None:
    x, model, pca = indian_pines().astype(dtype), LinearODIN(8, device=race.device), PCA(8)
    ours, theirs = (aligned(m.fit(x).components_, exact_components(x, 8)) for m in (model, pca))
    assert ours == 8
    race.note(f"`PCA` has {theirs} of the 8 components right")
    work = f"`LinearODIN(8).fit`, Indian Pines, {dtype}"
    race.run(work, partial(model.fit, x), {"default `PCA`": fitting(pca, x)}, rounds=21, rests=True)


@pytest.mark.parametrize("method", ["transform", "inverse_transform"])
@pytest.mark.parametrize(
    ("data", "is_one_row"),
    [("simulated NV", False), ("simulated NV", True), ("Indian Pines", True)],
)
def bench_using_a_model(race: Race, method: str, data: str, is_one_row: bool) -> None:
    x = indian_pines()[:: race.size(1, 20)] if "Pines" in data else nv(race.size(144_000, 1000))
    models = odin(5, race).fit(x), PCA(5).fit(x[::10])
    misses = [np.square(m.inverse_transform(m.transform(x[1::99])) - x[1::99]) for m in models]
    assert misses[0].mean() < 1.1 * misses[1].mean()
    x, calls = (x[:1], 100) if is_one_row else (x, 1)

    def calling(model: PCA) -> measure.Work:
        run, given = getattr(model, method), x if method == "transform" else model.transform(x)
        return lambda: [run(given) for _ in range(calls)]

    ours, theirs = map(calling, models)
    rows = "100 calls of one row" if is_one_row else f"{len(x):,} rows"
    work = f"`ODIN(5).{method}`, {rows} of {data}"
    race.note("a trained encoder" if models[0].best_step_ else "a linear encoder")
    race.run(work, ours, {"`PCA`": {"": theirs}}, rounds=21 if is_one_row else 9, rests=True)


@pytest.mark.parametrize("rows", [800, 8000])
def bench_two_at_once(race: Race, rows: int, tmp_path: Path) -> None:
    """Each in a process of its own, with a thread for every core and no setting."""
    if race.device.type != "cpu":
        pytest.skip("for CPUs")
    np.save(path := tmp_path / "x.npy", indian_pines()[: race.size(rows, 300)])
    results = []

    def fits(count: int) -> measure.Timed:
        command = [*PYTHON, "-m", "bench.fit_on_cue", path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        jobs = [subprocess.Popen(command, **pipes) for _ in range(count)]
        for job in jobs:
            job.stdout.readline()
        for job in jobs:
            print(file=job.stdin, flush=True)
        results.extend(json.loads(job.communicate()[0]) for job in jobs)
        return measure.Timed(max(result["seconds"] for result in results[-count:]))

    fits(1), fits(2)
    assert results[0]["check"] == results[1]["check"] == results[2]["check"]
    work = f"Two of `ODIN(6).fit` at once, {rows:,} rows of Indian Pines"
    race.run(work, partial(fits, 2), {"one alone": {"": partial(fits, 1)}}, rounds=5, is_long=True)
