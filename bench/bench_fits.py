"""`ODIN` at its defaults: a step, and whole fits; and rows on the device."""

from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.signal import savgol_filter
from sklearn.base import clone

from bench import measure
from bench.conftest import Race
from bench.gaps import error, with_gaps, with_noise
from bench.quality import prefix_errors
from bench.sets import indian_pines, nv
from bench.steps import NV_NETWORK, steps_of
from odin_fast import ODIN, LinearODIN
from odin_fast.nn import MLP
from odin_fast.preprocessing import SNV, Crop, SavitzkyGolay
from odin_fast.training import steppers
from odin_fast.training.eager import EagerStepper


def odin(k: int, race: Race, **options: Any) -> ODIN:
    return ODIN(k, random_state=0, device=race.device, epochs=race.size(0, 80) or None, **options)


def note_errors(race: Race, model: ODIN) -> None:
    ratios = " ".join(f"{ratio:.2f}" for ratio in model.prefix_errors_ / model.pca_prefix_errors_)
    race.note(f"{model.stepper_.partition(',')[0]}; held-out error over PCA's {ratios}")


STEPS = {
    "the default model": (100, {}),
    "two layers of 256": (20, {"network": MLP((256, 256))}),
    "two layers of 480": (10, {"network": MLP((480, 480)), "precision": "float32"}),
    "the paper's NV network": (20, {"network": NV_NETWORK, "init": "random", "batch_size": 480}),
}


@pytest.mark.parametrize("name", STEPS)
def bench_steps(race: Race, name: str) -> None:
    if "NV" in name and race.device.type == "cpu":
        pytest.skip("a CPU takes these steps eagerly")
    (count, options), x = STEPS[name], nv(race.size(20_000, 1000))
    ours, eager = (steps_of(odin(5, race, **options), x, count, eagerly=e) for e in (False, True))
    # Only the first losses: training magnifies rounding, to a hundredth within 100 steps.
    torch.testing.assert_close(ours()[:20].double(), eager()[:20].double(), rtol=1e-2, atol=0)
    race.run(f"{count} steps of {name}", ours, {"eager stepper": {"": eager}})


def bench_indian_pines(race: Race) -> None:
    x, model = indian_pines()[:: race.size(1, 20)], odin(6, race)

    def eagerly() -> ODIN:
        with mock.patch.object(steppers, "choose", lambda *given: EagerStepper(*given[:3], "")):
            return odin(6, race).fit(x)

    np.testing.assert_allclose(model.fit(x).prefix_errors_, eagerly().prefix_errors_, rtol=0.05)
    note_errors(race, model)
    rival = {"the same, by the eager stepper": {"": eagerly}}
    race.run("`ODIN(6).fit`, Indian Pines", partial(model.fit, x), rival, rounds=3, is_long=True)


@pytest.mark.parametrize("rows", [300, 3000, 21_025])
def bench_solvers(race: Race, rows: int) -> None:
    x = indian_pines()
    others, x = x[5::10], x[np.linspace(0, len(x) - 1, race.size(rows, 300)).astype(int)]
    auto, adam, ridge = (odin(6, race, solver=name).fit(x) for name in ("auto", "adam", "ridge"))
    assert (prefix_errors(auto, others) / prefix_errors(adam, others)).mean() < 1
    rivals = {f"`{m.solver}`": {"": partial(m.fit, x)} for m in (adam, ridge)}
    work = f"`ODIN(6).fit` by `auto`, {len(x):,} rows of Indian Pines"
    race.run(work, partial(auto.fit, x), rivals, rounds=5, is_long=True)


@pytest.mark.parametrize("k", [3, 5])
def bench_few_wide_rows(race: Race, k: int) -> None:
    random, n = np.random.default_rng(0), race.size(50_000, 2500)
    signal = random.standard_normal((300, 3)) * (5, 3, 1) @ random.standard_normal((3, n))
    x = (signal + random.standard_normal(signal.shape)).astype(np.float32)
    model, linear = odin(k, race), LinearODIN(k, device=race.device)
    megabytes = measure.extra_megabytes(partial(model.fit, x), race.device)
    race.note(f"{megabytes:.0f} MB extra")
    np.testing.assert_allclose(model.prefix_errors_[2], linear.fit(x).prefix_errors_[2], rtol=0.05)
    work = f"`ODIN({k}).fit`, 300 x {n:,}, simulated rank 3 plus noise"
    rival = {f"`LinearODIN({k}).fit`": {"": partial(linear.fit, x)}}
    race.run(work, partial(model.fit, x), rival, rounds=5, is_long=True)


@pytest.mark.parametrize("method", ["fit", "transform"])
def bench_rows_on_the_device(race: Race, method: str) -> None:
    x = torch.tensor(nv(race.size(144_000, 1000)), device=race.device)
    model = LinearODIN(5, device=race.device).fit(x)
    axes, mean = (x.new_tensor(values) for values in (model.components_.T, model.mean_))
    assert (torch.pca_lowrank(x, 13, niter=1)[2][:, :5] * axes).sum(0).abs().min() > 0.999
    rival = (
        {"`torch.pca_lowrank`": {"": lambda: torch.pca_lowrank(x, 13, niter=1)[2].cpu()}}
        if method == "fit"
        else {"one matrix product": {"": lambda: torch.addmm(-mean @ axes, x, axes).cpu()}}
    )
    work = f"`LinearODIN(5).{method}`, a tensor of {len(x):,} x 1,340"
    race.run(work, partial(getattr(model, method), x), rival, is_long=True)


@pytest.mark.parametrize("kind", [ODIN, LinearODIN])
def bench_preprocessing(race: Race, kind: Any) -> None:
    """Against the same fit to rows that were preprocessed beforehand, which has the same work."""
    x, steps = nv(race.size(144_000, 1000)), [Crop(20, 1319), SNV(), SavitzkyGolay(11, 2)]
    plain = odin(5, race) if kind is ODIN else LinearODIN(5, device=race.device)
    ours = clone(plain).set_params(preprocessing=steps).fit(x)
    ready, some = ours.preprocess(x), x[:100, 20:1320].astype(float)
    standard = (some - some.mean(1, keepdims=True)) / some.std(1, keepdims=True)
    np.testing.assert_allclose(ready[:100], savgol_filter(standard, 11, 2), atol=1e-5)
    rivals = {"rows preprocessed beforehand": ready, "the raw rows": x}
    race.run(
        f"`{kind.__name__}(5).fit` with `Crop`, `SNV` and `SavitzkyGolay`, {len(x):,} x 1,340",
        partial(ours.fit, x),
        {name: {"": partial(plain.fit, rows)} for name, rows in rivals.items()},
        rounds=5,
    )


@pytest.mark.filterwarnings("ignore:.* missing")
@pytest.mark.parametrize("kind", [ODIN, LinearODIN])
@pytest.mark.parametrize("spoiled", ["gaps", "weights"])
@pytest.mark.parametrize("data", ["Indian Pines", "simulated NV", "simulated NV in memory maps"])
def bench_gaps_and_weights(race: Race, data: str, spoiled: str, kind: Any, tmp_path: Path) -> None:
    """Against the same fit to the clean rows. Every row has a gap, or every value a weight."""
    clean = indian_pines()[:: race.size(1, 20)] if "Pines" in data else nv(race.size(144_000, 1000))
    plain = (odin(4, race) if kind is ODIN else LinearODIN(4, device=race.device)).fit(clean)
    ours, base, some = clone(plain), error(plain, clean[::9], clean[::9]), np.s_[::9]
    if spoiled == "gaps":
        x, weights = with_gaps(clean, round(0.15 * clean.shape[1])), None
    else:
        x, weights = with_noise(clean, clean.shape, base**0.5)
        weights = weights.astype(np.float32)
    if "maps" in data:
        arrays = {"clean": clean, "x": x} | ({} if weights is None else {"weights": weights})
        for name, values in arrays.items():
            np.save(path := tmp_path / f"{name}.npy", values)
            arrays[name] = np.load(path, mmap_mode="r")
            path.unlink()  # so that the space is freed with the map
        clean, x, weights = arrays["clean"], arrays["x"], arrays.get("weights")
    ours.fit(x, weights=weights)
    assert (
        error(ours, x[some], clean[some], weights=None if weights is None else weights[some])
        < 1.5 * base
    )
    race.run(
        f"`{kind.__name__}(4).fit` with {spoiled}, {data}, {len(x):,} x {x.shape[1]:,}",
        partial(ours.fit, x, weights=weights),
        {"the plain fit": {"": partial(plain.fit, clean)}},
        rounds=5,
        is_long=True,
    )
