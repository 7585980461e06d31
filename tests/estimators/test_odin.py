import inspect

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from odin_fast import ODIN, load
from odin_fast.data import simulate_nv
from odin_fast.estimators.base import model_of
from odin_fast.fitting.split import Split
from odin_fast.nn import MLP, Conv
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import splitter_of

SMALL = MLP((24, 24))


def quick(k=2, **options):
    """The default fit, with a short training whatever the number of rows."""
    defaults = {
        "network": SMALL,
        "epochs": 12,
        "batch_size": 128,
        "learning_rate": 0.01,
        "random_state": 0,
    }
    return ODIN(k, **defaults | options)


def errors(model, x):
    z = model.transform(x)
    lengths = np.arange(z.shape[1])
    if isinstance(model, ODIN):
        return np.array(
            [((model.inverse_transform(z[:, : j + 1]) - x) ** 2).mean() for j in lengths]
        )
    return np.array(
        [((model.inverse_transform(z * (lengths <= j)) - x) ** 2).mean() for j in lengths]
    )


def split(x):
    rows = Rows.of(x)
    found = Split.of(rows, splitter_of(rows, None, "series", rows.device), 0.1, 2)
    return found.training, found.held_out


def over_pca(model, train, test):
    return errors(model, test) / errors(PCA(model.n_components_).fit(train.astype(float)), test)


@parametrize_with_checks([ODIN(), ODIN(epochs=2), ODIN(init="random", network=SMALL, epochs=2)])
def test_scikit_learn(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline(curved):
    target = curved[:, 10] - curved[:, 25] + curved[:, 18]
    pipeline = make_pipeline(quick(epochs=2), LinearRegression())
    search = GridSearchCV(pipeline, {"odin__n_components": [1, 3]}, cv=2).fit(curved, target)
    assert search.best_params_ == {"odin__n_components": 3}


def test_the_parameters_fit_on_one_screen():
    assert len(inspect.signature(ODIN).parameters) <= 28


def test_real_spectra_with_defaults(indian_pines):
    is_test = np.random.default_rng(0).random(len(indian_pines)) < 0.2
    train, test, modes = indian_pines[~is_test], indian_pines[is_test], []
    for seed in (0, 1):
        model = ODIN(6, random_state=seed).fit(train)
        ratios = over_pca(model, train, test)
        assert ratios.max() < 0.75
        assert ratios.prod() ** (1 / 6) < 0.46
        z = model.transform(train)
        assert np.abs(np.corrcoef(z.T) - np.eye(6)).max() < 0.05
        np.testing.assert_allclose(model.prefix_errors_, errors(model, test), rtol=0.15)
        mode = (z - z.mean(0)).T @ (train - train.mean(0))
        modes.append(mode / np.linalg.norm(mode, axis=1, keepdims=True))
    assert (modes[0] * modes[1]).sum(1).min() > 0.99


def test_simulated_nv_latents_follow_intensity_then_temperature():
    data = simulate_nv(5000)
    model = ODIN(5, epochs=50, random_state=0).fit(data.values)
    z = model.transform(data.values)
    assert abs(np.corrcoef(z[:, 0], data.intensity)[0, 1]) > 0.9
    assert abs(np.corrcoef(z[:, 1], data.temperature)[0, 1]) > 0.9
    assert model.prefix_errors_[1] < 0.8 * model.pca_prefix_errors_[1]


def test_a_correction_that_would_harm_one_prefix_still_serves_the_others():
    # The second factor bends, so a decoder that fits it gives the wrong mean where it is masked.
    random = np.random.default_rng(0)
    first, second = random.standard_normal(6000), random.uniform(-1.7, 1.7, 6000)
    x = np.c_[3 * first, second, 0.35 * second**2, 0.05 * random.standard_normal((6000, 3))]
    model = quick(epochs=10, solver="adam").fit(x[:4000])
    ratios = over_pca(model, x[:4000], x[4000:])
    assert model.history_[-1]["errors"][0] > 1.03 * model.pca_prefix_errors_[0]
    assert model.decoders_ == ["linear", "network"]
    assert ratios[0] < 1.03
    assert ratios[1] < 0.6


HARD = {
    "few-rows": lambda random: random.standard_normal((240, 60)) / np.arange(1, 61),
    "noise": lambda random: random.standard_normal((1200, 20)),
    "heavy-tails": lambda random: random.standard_t(2, (1200, 20)) / np.arange(1, 21) ** 2,
}


@pytest.mark.parametrize("make", HARD.values(), ids=HARD)
@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_it_is_never_worse_than_pca(solver, make):
    train, test = np.split(make(np.random.default_rng(0)), 2)
    model = ODIN(3, solver=solver, epochs=100, random_state=0).fit(train)
    assert len(model.history_) > 1  # it did train, and so could have done harm
    assert over_pca(model, train, test).max() <= 1.05
    assert (np.diff(errors(model, test)) < 0).all()


@pytest.mark.parametrize(
    "x", [np.zeros((200, 5)), np.outer(np.arange(200.0), np.arange(5)), np.eye(3)]
)
def test_degenerate_data_is_reconstructed(x):
    model = quick(3, epochs=2).fit(x)
    assert model.stop_reason_ == "finished"
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-3)


OPTIONS = {
    "defaults": {},
    "adam": {"solver": "adam"},
    "exact": {"prefixes": "exact"},
    "weighted-subset": {"prefix_weights": [2.0, 0.0, 1.0], "n_components": 3},
    "all-channels": {"subspace": None, "prefixes": "exact"},
    "small-subspace": {"subspace": 4},
    "ensemble": {"ensemble": True},
    "stiefel": {"stiefel": True},
    "bfloat16": {"precision": "bfloat16", "epochs": 6},
    "channel-scaling": {"scaling": "channel"},
    "poisson-scaling": {"scaling": "poisson"},
    "cosine": {"penalty": "cosine"},
    "conv": {"network": Conv((6, 6), (8, 8)), "epochs": 40},
    "random-start": {"init": "random", "epochs": 30, "orth_weight": 0.1},
    "random-ensemble": {"init": "random", "ensemble": True, "epochs": 50},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_every_option_beats_pca_on_a_curve_and_survives_saving(options, curved, tmp_path, device):
    model = quick(device=device).set_params(**options).fit(curved[:1200])
    assert over_pca(model, curved[:1200], curved[1200:])[0] < 0.7
    model.save(tmp_path / "model")
    loaded, z = load(tmp_path / "model"), model.transform(curved)
    np.testing.assert_array_equal(loaded.transform(curved), z)
    np.testing.assert_array_equal(
        loaded.inverse_transform(z[:, :1]), model.inverse_transform(z[:, :1])
    )
    assert loaded.history_ == model.history_
    assert loaded.network == model.network


def test_the_papers_method_as_written(curved):
    x = (curved - curved.min()) / np.ptp(curved)
    options = {
        "init": "random",
        "penalty": "gram",
        "orth_weight": 1e-6,
        "schedule": "step",
        "epochs": 40,
    }
    model = quick(network=MLP((24, 24), "relu", sigmoid=True), **options).fit(x)
    decoded = model.inverse_transform(10 * model.transform(x))
    assert 0 <= decoded.min() <= decoded.max() <= 1
    assert model.prefix_errors_[0] < model.pca_prefix_errors_[0]
    assert {entry["learning_rate"] for entry in model.history_[1:]} == {
        0.01 / 2**i for i in range(5)
    }
    with pytest.raises(ValueError, match="needs data from 0 to 1"):
        model.fit(curved)


def test_a_sigmoid_inside_your_own_decoder_is_recognised(curved):
    class Squashing(nn.Linear):
        def forward(self, z):
            return super().forward(z).sigmoid()

    model = quick(network=(nn.Linear(36, 2), Squashing(2, 36)), init="random")
    with pytest.raises(ValueError, match="needs data from 0 to 1"):
        model.fit(curved)


def test_a_plateau_stops_the_stepped_schedule(curved):
    model = quick(init="random", schedule="step", learning_rate=1e-9).fit(curved)
    assert model.stop_reason_ == "plateau"


def test_your_own_networks(curved, tmp_path):
    def pair(outputs=2):
        return tuple(
            nn.Sequential(nn.Linear(a, 24), nn.GELU(), nn.Linear(24, b))
            for a, b in ((36, outputs), (2, 36))
        )

    network = pair()
    before = network[0][0].weight.clone()
    model = quick(network=network).fit(curved)
    assert model.prefix_errors_[0] < 0.7 * model.pca_prefix_errors_[0]
    assert torch.equal(network[0][0].weight, before)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"network=\(encoder, decoder\)"):
        load(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model", network=pair()).transform(curved), model.transform(curved)
    )
    with pytest.raises(ValueError, match=r"encoder must map \(N, 36\) to \(N, 2\)"):
        quick(network=pair(3)).fit(curved)


@pytest.mark.parametrize("options", [{"subspace": 2, "solver": "adam"}, {"init": "random"}])
def test_reported_errors_are_the_true_held_out_ones(options, curved):
    model = quick(**options).fit(curved)
    train, held_out = (torch.cat(list(rows.blocks())).numpy() for rows in split(curved))
    np.testing.assert_allclose(model.prefix_errors_, errors(model, held_out), rtol=1e-3)
    np.testing.assert_allclose(
        model.pca_prefix_errors_, errors(PCA(2).fit(train.astype(float)), held_out), rtol=1e-3
    )


def test_the_affine_map_never_sees_the_validation_rows():
    x = np.random.default_rng(0).normal(5, 1, (400, 36))  # with no replicates to move the split
    spoiled = x.copy()
    for start, stop in split(x)[1].spans:
        spoiled[start:stop] *= 3
    first, second = (
        model_of(quick(init="random", scaling="channel", epochs=1).fit(rows)).affine
        for rows in (x, spoiled)
    )
    assert torch.equal(first.mean, second.mean)
    assert torch.equal(first.scale, second.scale)


def test_removing_each_spectrums_mean(curved):
    offsets = np.random.default_rng(0).normal(0, 30, (len(curved), 1))
    model = quick(remove_mean=True).fit(curved + offsets)
    z = model.transform(curved.astype(float))
    np.testing.assert_allclose(model.transform(curved + offsets), z, atol=1e-9)
    np.testing.assert_allclose(
        model.inverse_transform(z), curved - curved.mean(1, keepdims=True), atol=3
    )


def test_the_data_scale_does_not_matter(curved):
    wanted = quick().fit_transform(curved)
    for factor in (2.0**-40, 2.0**40):
        np.testing.assert_allclose(
            quick().fit_transform(curved * np.float32(factor)), wanted, atol=1e-3
        )


def test_a_seed_fixes_the_model_and_leaves_the_global_state_alone(curved):
    before = torch.get_rng_state()
    first, again, other = (
        quick(solver="adam", random_state=s).fit_transform(curved) for s in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_scores_do_not_depend_on_the_batch(curved):
    model = quick().fit(curved[:1281])
    alone = np.concatenate([model.transform(row[None]) for row in curved[:40]])
    np.testing.assert_array_equal(alone, model.transform(curved)[:40])


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_divergence_stops_with_a_message_and_keeps_the_best_state(solver, curved):
    with pytest.warns(ConvergenceWarning, match="diverged .* lower learning_rate"):
        model = quick(learning_rate=1e4, solver=solver).fit(curved)
    assert (model.stop_reason_, model.best_step_) == ("diverged", 0)
    start = ODIN(solver="ridge") if solver == "auto" else PCA(2)
    np.testing.assert_allclose(errors(model, curved), errors(start.fit(curved), curved), rtol=2e-3)


@pytest.mark.parametrize("row", [0, 40])  # a training row, and a validation row
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_a_bad_value_is_located(row, value, curved):
    model, spoiled = quick(epochs=1).fit(curved), curved.copy()
    spoiled[row, 5] = value
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match=f"at row {row}, channel 5"):
            call(spoiled)


def test_the_progress_bar(curved, capsys):
    quick(epochs=1).fit(curved)
    assert capsys.readouterr().err == ""
    quick(epochs=1, verbose=True).fit(curved)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "bad",
    [
        *({"n_components": value} for value in (0, 2.5, 37)),
        *(
            {name: "wrong"}
            for name in ("network", "solver", "init", "subspace", "prefixes", "penalty", "scaling")
        ),
        *(
            {name: -1}
            for name in ("epochs", "batch_size", "learning_rate", "orth_weight", "schedule")
        ),
        {"validation_fraction": 1},
        {"subspace": 1},
        *({"limit_level": value} for value in (1, 99, 0.01)),
        *(
            {name: value, "solver": "ridge"}
            for name, value in (("network", SMALL), ("init", "random"), ("ensemble", True))
        ),
        {"tether": -1},
        *({"anchors": value} for value in (0, [2], [0, 0], ["heat"])),
        {"stiefel": True, "anchors": [0]},
        {"prefix_weights": [1]},
        {"prefixes": "sampled", "ensemble": True},
        {"init": "linear", "network": MLP(sigmoid=True)},
    ],
    ids=str,
)
def test_bad_parameters_are_named(bad, curved):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}"):
        ODIN(**bad).fit(curved)
