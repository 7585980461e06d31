"""The steps go with the model: into its file, its methods, its analysis and its export."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, LinearODIN, analysis, load
from odin_fast.estimators import chaining
from odin_fast.estimators.base import model_of
from odin_fast.preprocessing import SNV, Baseline, Crop, Exclude, Resample, SavitzkyGolay
from odin_fast.rows.spectra import LazyArray, Spectra
from tests.preprocessing.spectra import AXIS, simulated
from tests.preprocessing.test_steps import DATA, EVERY_STEP, X

EXPORTED = [Crop(700, 1700), Exclude(1100, 1150), SNV(), SavitzkyGolay(9, 2, 1)]
BACKWARDS = Spectra(X[:, ::-1], AXIS[::-1])


@pytest.mark.parametrize("kind", [LinearODIN, ODIN, POLCA, Autoencoder, BetaVAE])
def test_a_model_is_that_of_the_preprocessed_rows_and_is_saved_whole(kind, tmp_path):
    options = {"random_state": 0} | ({} if kind is LinearODIN else {"epochs": 2})
    model = clone(kind(2, preprocessing=EVERY_STEP, **options)).fit(DATA)
    seen, z = model.preprocess(DATA), model.transform(DATA)
    plain = kind(2, **options).fit(seen)
    np.testing.assert_array_equal(z, plain.transform(seen))
    np.testing.assert_array_equal(model.inverse_transform(z), plain.inverse_transform(z))
    assert model.score(DATA) == plain.score(seen)
    assert (model.n_features_in_, len(model.preprocessed_axis_)) == (len(AXIS), seen.shape[1])
    np.testing.assert_array_equal(model.axis_, AXIS)

    model.set_params(preprocessing=[SNV()]).save(tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.transform(DATA), z)
        assert (copy.preprocessing, copy.repairs_) == ([SNV()], model.repairs_)


@pytest.mark.parametrize("steps", [None, EVERY_STEP])
def test_a_reversed_axis_gives_the_same_latents(steps):
    model = LinearODIN(3, preprocessing=steps).fit(DATA)
    z = model.transform(DATA)
    np.testing.assert_allclose(model.transform(BACKWARDS), z, atol=1e-12)
    frame = pd.DataFrame(BACKWARDS.values, columns=BACKWARDS.axis)
    np.testing.assert_allclose(model.transform(frame), z, atol=1e-12)
    refitted = LinearODIN(3, preprocessing=steps).fit(BACKWARDS).transform(BACKWARDS)
    np.testing.assert_allclose(refitted, z, atol=1e-6)


@pytest.mark.parametrize("is_first", [True, False])
def test_another_axis_needs_resample_and_only_the_channels_that_are_used(is_first):
    exact, other = simulated(noise=0), simulated(axis=np.linspace(1620, 880, 500), noise=0)
    wanted = (plain := LinearODIN(3, preprocessing=[Crop(900, 1600)]).fit(exact)).transform(exact)
    with pytest.raises(ValueError, match=r"500 channels.*Resample"):
        plain.transform(other)
    steps = [Resample(), Crop(900, 1600)][:: 1 if is_first else -1]
    model = LinearODIN(3, preprocessing=steps).fit(exact)
    np.testing.assert_allclose(model.transform(other), wanted, atol=0.01)
    shifted = simulated(axis=np.linspace(590, 1810, 600), noise=0)
    np.testing.assert_allclose(plain.transform(Resample(plain.axis_)(shifted)), wanted, atol=0.01)
    for axis in np.linspace(950, 1700, 200), np.r_[AXIS[:100], AXIS[120:]]:
        with pytest.raises(ValueError, match="does not extrapolate"):
            model.transform(simulated(axis=axis))


def test_rows_on_disk_stream_and_batches_keep_the_first_ones_steps(monkeypatch):
    monkeypatch.setattr(chaining, "_ALWAYS_KEPT", 0)
    values = X.copy()
    values[[4, 200], 9] = np.nan
    lazy = Spectra(LazyArray(lambda a, b: values[a:b], X.shape, X.dtype), AXIS)
    whole, streamed = (
        LinearODIN(2, preprocessing=EVERY_STEP).fit(x) for x in (Spectra(values, AXIS), lazy)
    )
    np.testing.assert_allclose(streamed.components_, whole.components_, atol=1e-12)
    batched = LinearODIN(2, preprocessing=EVERY_STEP)
    for part in range(2):
        batched.partial_fit(lazy.shard(part, 2))
    np.testing.assert_allclose(batched.components_, whole.components_, atol=1e-3)
    assert streamed.repairs_["FillGaps"] == batched.repairs_["FillGaps"] == 2


def test_noise_levels_follow_their_channels_and_a_refit_needs_the_same_steps():
    model = LinearODIN(2, preprocessing=[Crop(900, 1600)], scaling=AXIS).fit(DATA)
    np.testing.assert_array_equal(model.scale_, model.preprocessed_axis_)
    assert analysis.stability(model, DATA, seeds=1, resamples=0)["seeds"].min() > 0.999
    with pytest.raises(ValueError, match="other preprocessing"):
        LinearODIN(2).fit(DATA, start_from=model)


def test_export():
    model = ODIN(2, preprocessing=EXPORTED, solver="ridge").fit(DATA)
    module, x = model.to_module(torch.float64), torch.tensor(X)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(module, (x[:5],), dynamic_shapes=(batch,)).module()
    np.testing.assert_allclose(exported(x).detach(), model.transform(X), atol=1e-9)
    with pytest.raises(ValueError, match="cannot export Baseline"):
        LinearODIN(1, preprocessing=[SNV(), Baseline()]).fit(X).to_module()


def test_the_analysis_is_in_the_preprocessed_channels(tmp_path):
    model = LinearODIN(2, preprocessing=EVERY_STEP).fit(DATA)
    plain = LinearODIN(2).fit(seen := model.preprocess(DATA))
    for function in analysis.modes, analysis.contributions, analysis.outliers, analysis.ablation:
        np.testing.assert_array_equal(function(model, DATA), function(plain, seen))
    np.testing.assert_array_equal(analysis.sweep(model, DATA, 0).columns, model.preprocessed_axis_)
    analysis.report(model, DATA, tmp_path / "page.html", refits=1)
    assert "Despike changed 0 values" in (tmp_path / "page.html").read_text()
    named = pd.DataFrame(X[:, :9], columns=list("abcdefghi"))
    cropped = LinearODIN(1, preprocessing=[Crop(2, 4)]).fit(named)
    assert list(analysis.modes(cropped, named).columns) == ["c", "d", "e"]


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_the_analysis_takes_a_pipeline(output, tmp_path):
    frame = pd.DataFrame(X, [f"s{i}" for i in range(len(X))]).add_prefix("c")
    pipeline = (
        make_pipeline(StandardScaler(), LinearODIN(2)).set_output(transform=output).fit(frame)
    )
    scaled, known = pipeline[0].transform(frame), {"height": X[:, 80]}
    for function, more in [
        *((f, ()) for f in (analysis.modes, analysis.outliers, analysis.prefix_errors)),
        *((f, (known,)) for f in (analysis.association, analysis.verdicts)),
        (analysis.sweep, ("z1",)),
    ]:
        ours, wanted = function(pipeline, frame, *more), function(pipeline[-1], scaled, *more)
        pd.testing.assert_frame_equal(*(t.reset_index(drop=True) for t in (ours, wanted)))
    assert analysis.outliers(pipeline, frame).index[3] == "s3"
    if output == "pandas":
        assert len(analysis.report(pipeline, frame, tmp_path / "page.html")) == 2
    with pytest.raises(ValueError, match="Pipeline that ends in one"):
        analysis.modes(pipeline[:1], frame)


def test_smoothed_noise_does_not_grow_the_subspace():
    noisy = simulated(3000, np.linspace(600, 1800, 1200), noise=0.05)
    model = ODIN(3, preprocessing=[SavitzkyGolay()], solver="ridge").fit(noisy)
    assert model_of(model).affine.width == 32
