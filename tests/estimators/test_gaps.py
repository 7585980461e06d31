"""Gaps and weights, on real spectra whose clean values are known."""

import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from bench.gaps import WeightedPCA, error, with_gaps, with_noise
from odin_fast import ODIN, POLCA, LinearODIN, analysis, load
from odin_fast.data import simulate_nv
from odin_fast.estimators import chaining
from odin_fast.preprocessing import SNV, Crop, Despike, FillGaps, SavitzkyGolay, completed
from odin_fast.rows import source as rows
from tests.estimators.test_released import opened

pytestmark = pytest.mark.filterwarnings("ignore:.* missing", "ignore:the limits rest")
each_kind = pytest.mark.parametrize("kind", [ODIN, LinearODIN])


@pytest.fixture(scope="module")
def clean(indian_pines):
    return indian_pines[::20]


@each_kind
def test_a_gap_in_every_row_costs_little_in_the_fit_or_after_it(kind, clean):
    whole, x = kind(4).fit(clean), with_gaps(clean, 30)
    with pytest.warns(UserWarning, match=r"31,560 values were missing \(15%\)") as caught:
        z = (model := kind(4)).fit_transform(x)
    assert sum("missing" in str(warning.message) for warning in caught) == 1
    base = error(whole, clean, clean)
    assert np.square(model.inverse_transform(z) - clean).mean() < 1.35 * base
    assert error(whole, x, clean) < 1.35 * base
    np.testing.assert_allclose(model.prefix_errors_, whole.prefix_errors_, rtol=0.25)


@each_kind
def test_warnings_point_at_the_callers_line(kind, clean):
    x = with_gaps(clean[:200], 30)
    x[3] = np.nan
    with pytest.warns(UserWarning, match="missing|too little") as caught:
        kind(2).fit(x).transform(x)
    assert [warning.filename for warning in caught] == [__file__] * 3


@each_kind
@pytest.mark.parametrize("shape", [(1052, 200), (1052, 1), (200,)], ids=str)
def test_weights_beat_both_a_plain_fit_and_weighted_pca(kind, shape, clean):
    x, weights = with_noise(clean, shape, 200)
    with warnings.catch_warnings(action="ignore"):
        ours = error(kind(4).fit(x, weights=weights), x, clean, weights=weights)
        plain = error(kind(4).fit(x), x, clean)
    assert ours < 0.8 * plain
    assert (
        ours
        < np.square(WeightedPCA(x.astype(float), weights, 4).decoded(x, weights) - clean).mean()
    )


@each_kind
@pytest.mark.parametrize("weights", [1.0, 1e40, np.ones(200, bool), np.full((300, 1), 1e-50)])
def test_even_weights_give_the_plain_fit(kind, weights, clean):
    x = clean[:300]
    weighted, plain = kind(3).fit_transform(x, weights=weights), kind(3).fit_transform(x)
    np.testing.assert_allclose(weighted / plain.std(0), plain / plain.std(0), atol=1e-4)


@each_kind
@pytest.mark.parametrize("steps", [None, [Crop(9, 180), Despike(), SavitzkyGolay(), SNV()]])
def test_what_lies_in_a_gap_has_no_part_however_it_is_marked(kind, steps, clean):
    x = with_gaps(clean[:300].astype(float), 30)
    is_gap, results = np.isnan(x), []
    for values, weights in (
        (x, None),
        (np.ma.array(np.where(is_gap, -9999, x), mask=is_gap), None),
        (list(np.ma.array(np.where(is_gap, -9999, x), mask=is_gap)), None),
        (np.where(is_gap, np.inf, x), ~is_gap),
        (np.where(is_gap, 1e30, x), np.where(is_gap, np.nan, 1).astype("f4")),
    ):
        model = kind(3, preprocessing=steps).fit(values, weights=weights)
        q = analysis.outliers(model, values, weights=weights)["q"]
        results.append(np.c_[model.transform(values, weights=weights), q])
    for result in results[1:]:
        np.testing.assert_allclose(
            *(r / results[0].std(0) for r in (result, results[0])), atol=1e-4
        )


@pytest.mark.parametrize("is_fitted_to_gaps", [True, False])
@pytest.mark.parametrize("steps", [[SNV()], [Crop(5, 190), SavitzkyGolay(7, 2, 1)]], ids=str)
def test_a_gap_is_filled_before_any_step_could_spread_it(steps, is_fitted_to_gaps, clean):
    whole, x = LinearODIN(3, preprocessing=steps).fit(clean), with_gaps(clean, 30)
    model = LinearODIN(3, preprocessing=steps).fit(x) if is_fitted_to_gaps else whole
    wanted = whole.preprocess(clean)
    assert error(model, x, wanted) < 1.25 * error(whole, clean, wanted)


@pytest.mark.parametrize(("fitted", "checked"), [(0, 80), (80, 0), (80, 80)])
def test_q_means_the_same_with_gaps_and_without(fitted, checked):
    x, fresh = (simulate_nv(1000, seed=seed).values[:, ::5] for seed in (0, 1))
    model, fresh = LinearODIN(6).fit(with_gaps(x, fitted)), with_gaps(fresh, checked, seed=1)
    fresh[7, np.flatnonzero(np.isfinite(fresh[7]))[50]] += 5000
    is_high = analysis.outliers(model, fresh)["q_high"]
    assert is_high[7]
    assert is_high.mean() < 0.05


@each_kind
def test_a_row_with_too_little_left_is_named_and_not_guessed(kind, clean):
    x = clean[:400].copy()
    x[3], x[250, 2:] = np.nan, np.nan
    with pytest.warns(UserWarning, match="too little is observed of rows 3, 250 "):
        model = kind(4).fit(x)
    assert {3, 250} <= set(model.set_aside_)
    for use in (model.transform, model.preprocess, lambda x: analysis.outliers(model, x)[["q"]]):
        with pytest.warns(UserWarning, match="too little is left of rows 3, 250 "):
            assert np.flatnonzero(np.isnan(use(x)).any(axis=1)).tolist() == [3, 250]
    with pytest.raises(ValueError, match="rows 3, 250 "):
        analysis.ablation(model, x)


@each_kind
def test_rows_of_next_to_no_weight_do_not_steer_the_fit(kind, curved):
    x, weights = curved.copy(), np.ones(len(curved))
    x[::3] += 30 * np.random.default_rng(0).normal(size=(500, 1)) * np.sin(np.arange(36))
    weights[::3] = 1e-8
    with pytest.warns(UserWarning, match="too little is observed of rows 0, 3, 6"):
        model = kind(2).fit(x, weights=weights)
    assert error(model, curved, curved) < 1.1 * error(kind(2).fit(curved), curved, curved)
    assert np.isfinite(model.transform(x, weights=weights)).all()


def test_a_channel_that_is_never_observed_follows_its_neighbours(curved):
    x = curved.copy()
    x[:, 17] = np.nan
    with pytest.warns(UserWarning, match="no value of 1 of the channels"):
        model = ODIN(2).fit(x)
    decoded = model.inverse_transform(model.transform(x))
    np.testing.assert_allclose(decoded[:, 17], decoded[:, [16, 18]].mean(1), atol=0.05)
    x[:, 17] = 1e6
    np.testing.assert_array_equal(model.inverse_transform(model.transform(x)), decoded)


@each_kind
@pytest.mark.parametrize(
    ("value", "weight", "cause"),
    [(np.inf, 1, "data has infinity"), (1, -1, "a negative value"), (1, np.inf, "have infinity")],
)
def test_a_bad_value_or_weight_is_located(kind, value, weight, cause, curved):
    x, weights = curved[:200].copy(), np.ones((200, 36))
    model = kind(2, preprocessing=[Crop(2, 30)]).fit(x)
    x[150, 7], weights[150, 7] = value, weight
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match=f"{cause} at row 150, channel 7"):
            call(x, weights=weights)


@pytest.mark.parametrize(
    ("model", "weights", "cause"),
    [
        (LinearODIN(2), np.ones(7), r"of the 200 x 36 data, got shape \(7,\)"),
        (LinearODIN(2), ["a"] * 36, "real numbers"),
        (LinearODIN(2), 0, "no observed value"),
        (LinearODIN(2, preprocessing=[FillGaps()]), 1, "without FillGaps"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(model, weights, cause, curved):
    with pytest.raises(ValueError, match=cause):
        model.fit(curved[:200], weights=weights)


def test_a_model_that_cannot_complete_rows_still_refuses_gaps(curved):
    x = with_gaps(curved[:50, :24], 2)
    with pytest.raises(ValueError, match="NaN at row 0"):
        POLCA(2, epochs=1).fit(x)
    with pytest.raises(ValueError, match="NaN at row 0"):
        opened("odin").transform(x)
    with pytest.raises(ValueError, match="takes no weights"):
        opened("odin").transform(x, weights=1)


@each_kind
@pytest.mark.parametrize("scores", [2**24, 4000], ids=["all kept", "some kept"])
def test_it_streams_from_a_file_to_the_same_result(kind, scores, clean, tmp_path, monkeypatch):
    x, weights = with_noise(with_gaps(clean[:600], 30), (600, 200), 30)
    wanted = kind(3).fit_transform(x, weights=weights)
    monkeypatch.setattr(chaining, "_ALWAYS_KEPT", 0)
    monkeypatch.setattr(completed, "_MOST_SCORES", scores)
    monkeypatch.setattr(rows, "BLOCK_BYTES", 100_000)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["weights"] = x, weights
        got = kind(3).fit_transform(file["x"], weights=file["weights"])
    np.testing.assert_allclose(got / wanted.std(0), wanted / wanted.std(0), atol=1e-3)


def test_a_cube_takes_weights_for_its_pixels_around_its_holes(clean):
    x, weights = with_noise(clean[:600], (600, 200), 30)
    x[17] = np.nan
    kept, cube = np.arange(600) != 17, x.reshape(20, 30, -1)
    for flat, given in (weights, weights.reshape(cube.shape)), (weights[:, :1], weights[:, 0]):
        wanted = LinearODIN(2).fit_transform(x[kept], weights=flat[kept])
        got = LinearODIN(2).fit_transform(cube, weights=given.reshape(20, 30, *given.shape[2:]))
        np.testing.assert_allclose(got[kept], wanted, atol=1)


@pytest.fixture(scope="module")
def bands():
    """Three of them, with no noise; and unit noise to add."""
    random, axis = np.random.default_rng(0), np.linspace(0, 1, 80)
    shapes = np.exp(-(((axis - np.c_[[0.2, 0.5, 0.8]]) / 0.08) ** 2))
    return 5 + random.normal(size=(600, 3)) * (1, 0.6, 0.3) @ shapes, random.normal(size=(600, 80))


@each_kind
@pytest.mark.parametrize("is_fitted_to_gaps", [True, False])
def test_a_gap_is_filled_as_its_own_class_would_have_it(kind, is_fitted_to_gaps, bands):
    (clean, noise), batch = bands, np.arange(600) % 30
    clean = clean + np.random.default_rng(1).normal(size=(30, 80))[batch]
    x, given = clean + 0.02 * noise, {"batch": batch}
    gappy = with_gaps(x, 8)
    model = kind(3).fit(gappy if is_fitted_to_gaps else x, given=given)
    assert np.sqrt(np.square(model.preprocess(gappy, given=given) - clean).mean()) < 0.025
    assert analysis.outliers(model, gappy, given=given)["q_high"].mean() < 0.04


@pytest.mark.parametrize("is_fitted_to_gaps", [True, False])
@pytest.mark.parametrize("weights", [None, np.ones((600, 1))], ids=["none", "rows"])
def test_scaling_says_each_channels_noise_to_the_completion_too(is_fitted_to_gaps, weights, bands):
    (clean, noise), levels = bands, np.where(np.arange(80) % 8 < 3, 2, 0.01)
    x = clean + levels * noise
    gappy = np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.nan, x)
    gappy[::9] = x[::9]
    model = LinearODIN(3, scaling=levels).fit(gappy if is_fitted_to_gaps else x, weights=weights)
    assert analysis.outliers(model, gappy, weights=weights)["q_high"].mean() < 0.04
    np.testing.assert_array_equal(model.preprocess(gappy)[::9], x[::9])


def test_a_weighted_fit_knows_its_channels_without_the_weights(bands):
    (clean, noise), levels = bands, np.where(np.arange(80) % 2, 0.5, 0.01)
    model = LinearODIN(3).fit(x := clean + levels * noise, weights=levels**-2)
    wanted = model.transform(x, weights=levels**-2)
    with pytest.warns(UserWarning, match="the fit had weights, and these spectra have none"):
        np.testing.assert_allclose(model.transform(x), wanted, atol=1e-6)
    np.testing.assert_allclose(model.transform(x, weights=np.ones(x.shape)), wanted, atol=1e-6)
    with pytest.warns(UserWarning, match="give them on the fit's scale"):
        model.transform(x, weights=1e-3 * levels**-2)


def test_a_few_exact_values_do_not_silence_the_rest(bands):
    clean, noise = bands
    is_exact = np.random.default_rng(1).random(clean.shape) < 0.01
    x, weights = clean + 0.05 * noise * ~is_exact, np.where(is_exact, 1e8, 1)
    plain = LinearODIN(3).fit(x)
    for model in plain, LinearODIN(3).fit(x, weights=weights):
        assert error(model, x, clean, weights=weights) < 1.2 * error(plain, x, clean)


def test_weights_are_matched_by_their_labels_and_never_guessed(bands):
    x, weights = (pd.DataFrame(a, np.arange(600) + 7) for a in with_noise(bands[0], (600, 80), 0.1))
    wanted = (model := LinearODIN(3)).fit_transform(x, weights=weights.to_numpy())
    shuffled = weights.sample(frac=1, random_state=0).iloc[:, ::-1]
    np.testing.assert_array_equal(model.transform(x, weights=shuffled), wanted)
    for lone, plain in (shuffled[0], weights[[0]]), (shuffled.loc[7], weights.loc[[7]]):
        np.testing.assert_array_equal(
            *(model.transform(x, weights=w) for w in (lone, plain.values))
        )
    with pytest.raises(ValueError, match="80 spectra or the 80 channels"):
        model.transform(x[:80], weights=weights[0].to_numpy()[:80])


def test_later_batches_may_have_gaps(clean):
    model = LinearODIN(3).partial_fit(clean[::2]).partial_fit(with_gaps(clean[1::2], 30))
    wanted = LinearODIN(3).fit(clean).explained_variance_
    np.testing.assert_allclose(model.explained_variance_, wanted, rtol=0.1)


@each_kind
def test_it_is_saved_and_exported(kind, clean, tmp_path):
    x, weights = with_noise(with_gaps(clean[:300], 30).astype(float), (300, 200), 30)
    x[5, 1:] = np.nan
    with warnings.catch_warnings(action="ignore"):
        model = kind(3, preprocessing=[Crop(3, 190), SNV()]).fit(x, weights=weights)
        model.save(tmp_path / "model")
        z = model.transform(x, weights=weights)
        np.testing.assert_array_equal(load(tmp_path / "model").transform(x, weights=weights), z)
    for dtype, tolerance in (torch.float64, 1e-8), (torch.float32, 3e-3):
        got = model.to_module(dtype)(torch.tensor(x, dtype=dtype), weights=torch.tensor(weights))
        np.testing.assert_allclose(got.detach() / z[6:].std(0), z / z[6:].std(0), atol=tolerance)


def test_a_row_has_the_same_bits_in_any_batch_and_the_twin_agrees(clean, monkeypatch):
    x = with_gaps(clean[:200], 30)
    x[::2] = clean[:200:2]
    whole = (model := LinearODIN(3, device="cpu")).fit_transform(x)
    for part in np.s_[7:8], np.s_[8:9], np.s_[30:77]:
        np.testing.assert_array_equal(model.transform(x[part]), whole[part])
    monkeypatch.setattr("odin_fast.ops.backend.native_cpu", lambda: None)
    np.testing.assert_allclose(model.fit_transform(x), whole, atol=1e-3 * whole[:, -1].std())


@pytest.mark.parametrize("shape", [(3, 2), (4, 1), (30, 3), (5, 500)], ids=str)
def test_tiny_data(shape):
    x = np.random.default_rng(0).normal(size=shape)
    x[0, 0] = np.nan
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite(LinearODIN(1).fit_transform(x)[1:]).all()
