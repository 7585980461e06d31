"""What released versions saved still opens, and gives the numbers that it gave then."""

import shutil

import numpy as np
import pytest
import torch

from odin_fast import ODIN, Autoencoder, analysis, load
from odin_fast.io import archive
from odin_fast.nn import MLP
from odin_fast.training import feed
from tests.estimators import released
from tests.estimators.released import FOLDER

THEN, SECOND = (dict(np.load(FOLDER / f"{at}-results.npz")) for at in ("823e3a9", "838dcd7"))


def opened(name):
    network = released.own_network() if name == "own" else None
    return load(FOLDER / f"823e3a9-{name}.model", network=network).set_params(device="cpu")


@pytest.mark.parametrize("name", ["linear", "corrected", "ensemble", "conv"])
def test_the_first_files_give_the_same_numbers(name):
    model, then = load(FOLDER / f"v1-{name}.model"), np.load(FOLDER / "v1-results.npz")
    z = model.transform(then["x"])
    np.testing.assert_allclose(z, then[f"{name} latents"], atol=1e-9)
    np.testing.assert_allclose(
        model.inverse_transform(z[:, :1]), then[f"{name} decoded"], atol=1e-9
    )


@pytest.mark.parametrize("name", released.models())
def test_every_kind_of_model_gives_the_same_numbers(name):
    model, x = opened(name), released.spectra(n=24)[0][:8]
    few = x.astype(float)
    z = model.transform(few)
    now = {
        "latents": z,
        "decoded": model.inverse_transform(z[:2]),
        "first decoded": model.inverse_transform(z[:2, :1]),
        "outliers": analysis.outliers(model, few)[["q", "t2"]],
        "t2 parts": analysis.contributions(model, few[:1], "t2"),
        "errors": analysis.prefix_errors(model, few),
        "held-out errors": analysis.prefix_errors(model),
        "limits": [model.q_limit_, model.t2_limit_],
    }
    for what, values in now.items():
        np.testing.assert_allclose(values, THEN[f"{name} {what}"], 1e-9, 1e-11, err_msg=what)
    narrow, then = model.transform(x), THEN[f"{name} float32 latents"]
    assert narrow.dtype == then.dtype
    np.testing.assert_allclose(narrow, then, 2e-7, 2e-6)  # now worked out in float32


@pytest.mark.parametrize("name", released.models())
def test_saving_a_model_again_loses_nothing(name, tmp_path):
    opened(name).set_params(device="auto").save(tmp_path / "model")
    now, then = (
        archive.read(path, "model")
        for path in (tmp_path / "model", FOLDER / f"823e3a9-{name}.model")
    )
    assert now[0]["class"] == then[0]["class"]
    for part in ("parameters", "attributes"):
        assert now[0][part].items() >= then[0][part].items()
    assert all(torch.equal(now[1][key], tensor) for key, tensor in then[1].items())


@pytest.mark.filterwarnings("ignore:the limits rest on")
@pytest.mark.parametrize("name", released.second_models())
def test_version_2_gives_the_same_numbers_and_again_once_saved(name, tmp_path):
    first = load(FOLDER / f"838dcd7-{name}.model").set_params(device="cpu")
    first.save(tmp_path / "model")
    few = released.second_models()[name][1][:8].astype(float)
    for model in (first, load(tmp_path / "model")):
        z = model.transform(few)
        now = {f"decoded {j}": model.inverse_transform(z[:2, :j]) for j in range(1, z.shape[1] + 1)}
        now |= {"latents": z, "held-out errors": model.prefix_errors_}
        now["outliers"] = analysis.outliers(model, few)[["q", "t2"]]
        now |= {"predicted": model.predict(few)} if name == "calibration" else {}
        for what, values in now.items():
            np.testing.assert_allclose(values, SECOND[f"{name} {what}"], 1e-8, 1e-10, err_msg=what)
        assert not len(model.set_aside_)


@pytest.mark.parametrize("name", released.second_runs())
def test_a_checkpoint_of_version_2_takes_the_steps_that_it_would_have(name, tmp_path):
    model, x, y = released.second_runs()[name]
    path = shutil.copy(FOLDER / f"838dcd7-{name}.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="different data"):
        model.fit(1.1 * x, y, checkpoint=path, resume=True)
    model.fit(x, y, checkpoint=path, resume=True, callback=lambda entry: True)  # as version 3 now
    model.fit(x, y, checkpoint=path, resume=True)
    last, then = model.history_[-1]["errors"], SECOND[f"{name} unbroken history"]
    assert len(model.history_) == len(then)
    if name != "weakened":  # whose history is of a weakened correction
        np.testing.assert_allclose(last, then[-1], rtol=0.02 if name == "anchored" else 2e-3)
    assert model.prefix_errors_[-1] < 1.1 * SECOND[f"{name} unbroken errors"][-1]


def test_what_was_saved_before_there_was_a_solver_is_adam(tmp_path):
    model = opened("odin")
    assert (model.solver, model.decoders_, model.limit_level) == ("adam", ["network"] * 2, 0.99)
    x, where = released.spectra()[0], {"resume": True}
    where["checkpoint"] = shutil.copy(FOLDER / "823e3a9-odin.checkpoint", tmp_path)
    model = released.runs()["odin"][0]
    with pytest.raises(ValueError, match="different groups"):
        model.fit(x, groups=np.arange(len(x)) // 2, **where)
    assert "ridge" not in model.fit(x, **where).decoders_


def test_a_linear_model_takes_another_batch_as_it_did():
    model = opened("linear").partial_fit(released.spectra(50, 24)[0])
    *variances, q_limit, _ = THEN["linear updated"]
    np.testing.assert_allclose(model.explained_variance_, variances, rtol=1e-4)
    assert model.q_limit_ == pytest.approx(q_limit, rel=0.1)


@pytest.mark.parametrize("name", released.runs())
def test_a_checkpoint_goes_on_from_its_step_on_its_own_split(name, tmp_path, monkeypatch):
    (model, x, y), saved = released.runs()[name], FOLDER / f"823e3a9-{name}.checkpoint"
    before = archive.read(saved, "checkpoint")[0]["progress"]["history"]

    def resumed():
        return model.fit(x, y, checkpoint=shutil.copy(saved, tmp_path), resume=True)

    assert resumed().history_[: len(before)] == before
    assert model.stop_reason_ == "finished"
    assert model.history_[-1]["step"] == -(-20 * (len(x) * 9 // 10) // 64)
    assert (
        model.prefix_errors_[-1]
        < 1.3 * THEN.get(f"{name} unbroken errors", before[0]["errors"])[-1]
    )
    # Weights that stand still give the same errors only on the same rows, in the same subspace.
    # That is found again in float32, whose rounding differs between processors.
    monkeypatch.setattr(feed, "rate_factor", lambda *_: 0.0)
    after = resumed().history_[len(before)]
    np.testing.assert_allclose(after["errors"], before[-1]["errors"], 1e-3, 1e-8)


def test_an_old_checkpoint_still_knows_another_runs_data_and_model(tmp_path):
    (model, x, _), saved = released.runs()["odin"], FOLDER / "823e3a9-odin.checkpoint"
    where = {"checkpoint": shutil.copy(saved, tmp_path), "resume": True}
    for other in (x[1:], np.roll(x, 5, 0), 1.1 * x):
        with pytest.raises(ValueError, match="different data"):
            model.fit(other, **where)
    shared = {name: model.get_params()[name] for name in Autoencoder().get_params()}
    with pytest.raises(ValueError, match="different networks"):
        Autoencoder(**shared).fit(x, **where)


def test_the_first_checkpoint_resumes(tmp_path):
    t = np.linspace(-1, 1, 300)[np.arange(300) * 7 % 300]
    x, saved = np.c_[t, t**2, t**3, np.cos(9 * t) / 9], FOLDER / "v1.checkpoint"
    before = archive.read(saved, "checkpoint")[0]["progress"]["history"]
    model = ODIN(2, network=MLP((4,)), epochs=10, batch_size=64, learning_rate=0.03, random_state=0)
    model.fit(x, checkpoint=shutil.copy(saved, tmp_path), resume=True)
    assert model.history_[: len(before)] == before
    # That version's own errors, though its draws after the checkpoint were different.
    np.testing.assert_allclose(model.prefix_errors_, [0.01829541, 0.00424082], rtol=0.05)


@pytest.mark.filterwarnings("ignore:the limits rest on")
def test_a_calibration_of_version_2_keeps_its_intervals_and_its_figures():
    path, x = FOLDER / "838dcd7-calibration.model", released.spectra(n=24)[0]
    model, saved = load(path), archive.read(path, "model")[1]
    misses = saved["network.target.0.measured"] - saved["network.target.0.predicted"]
    values, low, high, is_unusual = model.predict_interval(x[40:])
    np.testing.assert_allclose([values - low, high - values], misses.abs().sort().values[36])
    assert is_unusual.mean() < 0.1
    assert analysis.validation(model)["rmsep"].iloc[0] == pytest.approx(model.cv_errors_[0])
