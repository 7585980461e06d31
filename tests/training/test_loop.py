"""The loop: checkpoints, interruptions, the callback, and fits side by side."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE
from odin_fast.fitting import odin
from odin_fast.nn import MLP
from odin_fast.training import feed, rounds
from tests.estimators.test_odin import SMALL, quick


def crash_after(step):
    def callback(entry):
        if entry["step"] >= step:
            raise SystemExit

    return callback


def with_dropout():
    torch.manual_seed(0)
    return tuple(
        nn.Sequential(nn.Linear(a, 8), nn.Dropout(0.2), nn.Linear(8, b))
        for a, b in ((36, 2), (2, 36))
    )


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"stiefel": True}, {"init": "random", "schedule": "step"}, {"network": with_dropout()}],
    ids=["default", "stiefel", "random", "dropout"],
)
def test_resuming_gives_the_unbroken_model(options, is_streamed, curved, tmp_path, monkeypatch):
    if is_streamed:
        monkeypatch.setattr(feed, "_MOST_RESIDENT_VALUES", 0)
    unbroken, path, seen = quick(epochs=5, **options).fit(curved), tmp_path / "state", []
    with pytest.raises(SystemExit):
        quick(epochs=5, **options).fit(curved, checkpoint=path, callback=crash_after(31))
    resumed = quick(epochs=5, **options)
    resumed.fit(curved, checkpoint=path, resume=True, callback=seen.append)
    assert seen[0]["step"] > 31
    np.testing.assert_array_equal(resumed.transform(curved), unbroken.transform(curved))
    assert resumed.history_ == unbroken.history_


def test_a_checkpoint_remembers_a_seed_that_was_drawn(curved, tmp_path):
    first, again = (
        quick(epochs=3, random_state=None).fit(curved, checkpoint=tmp_path / "state", resume=True)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.transform(curved), again.transform(curved))


def test_another_runs_checkpoint_is_refused(curved, tmp_path):
    where = {"checkpoint": tmp_path / "state", "resume": True}
    quick(epochs=1).fit(curved, **where)
    with pytest.raises(ValueError, match="different epochs"):
        quick(epochs=2).fit(curved, **where)
    with pytest.raises(ValueError, match="different data"):
        quick(epochs=1).fit(curved[::-1], **where)
    for row in (0, 35):  # one that is trained on, and one that is held out
        changed = curved.copy()
        changed[row] *= 1.2
        with pytest.raises(ValueError, match="different data"):
            quick(epochs=1).fit(changed, **where)
    with pytest.raises(ValueError, match="different model"):
        Autoencoder().fit(curved, **where)


def test_ctrl_c_keeps_the_best_state_and_can_be_resumed(curved, tmp_path, monkeypatch):
    def press(entry):
        if entry["step"] == 102:
            os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(rounds, "_SECONDS_A_CALL", 0)  # as if each step took that long
    with pytest.warns(ConvergenceWarning, match="interrupted by step 103"):
        model = quick().fit(curved, checkpoint=tmp_path / "state", callback=press)
    monkeypatch.undo()
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert model.prefix_errors_[0] < 0.7 * model.pca_prefix_errors_[0]
    model.fit(curved, checkpoint=tmp_path / "state", resume=True)
    np.testing.assert_array_equal(model.transform(curved), quick().fit_transform(curved))


def test_a_call_is_sized_to_return_well_within_a_second(curved, monkeypatch):
    clock, counts, draw = [0.0], [], feed.Feed.draw

    def slow_draw(self, first, count):
        clock[0] += 0.03 * count
        counts.append(count)
        return draw(self, first, count)

    monkeypatch.setattr(feed.Feed, "draw", slow_draw)
    monkeypatch.setattr(rounds, "perf_counter", lambda: clock[0])
    quick(epochs=100, device="cpu").fit(curved, callback=lambda entry: entry["step"] > 100)
    assert 1 < max(counts) < 0.5 / 0.03


def test_the_callback_sees_each_validation_and_cannot_spoil_the_history(curved):
    steps = []

    def log(entry):
        steps.append(entry["step"])
        entry["errors"].clear()
        return 17  # as a file's `write` would

    model = quick(epochs=2).fit(curved, callback=log)
    assert model.history_ == quick(epochs=2).fit(curved).history_
    assert steps == [entry["step"] for entry in model.history_]
    assert model.stop_reason_ == "finished"
    with pytest.raises(ValueError, match="callback must be a function"):
        quick().fit(curved, callback=[print])


@pytest.mark.parametrize("kind", [float, np.float64, torch.tensor])
def test_the_callback_can_stop_a_run_that_a_checkpoint_then_finishes(kind, curved, tmp_path):
    where = {"checkpoint": tmp_path / "state", "resume": True}
    model = quick().fit(curved, **where, callback=lambda entry: kind(entry["score"]) < 0.7)
    assert model.stop_reason_ == "stopped"
    assert model.history_[-1]["score"] < 0.7 <= model.history_[-2]["score"]
    assert model.best_step_ == model.history_[-1]["step"]
    assert model.fit(curved, **where).history_ == quick().fit(curved).history_


class Dropping(MLP):
    def encoder(self, *sizes):
        return super().encoder(*sizes).insert(1, nn.Dropout(0.2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: quick(epochs=4),
        lambda: quick(epochs=2, network=with_dropout()),
        lambda: quick(epochs=2, network=Dropping((8,))),
        lambda: BetaVAE(network=SMALL, epochs=4, dendritic=True, random_state=0),
        lambda: POLCA(network=SMALL, epochs=2, random_state=0),
    ],
    ids=["odin", "dropout", "subclass", "vae", "polca"],
)
def test_fits_in_two_threads_share_no_generator(make, curved):
    alone, *both = (make() for _ in range(3))
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=[threads]) as pool:
        for z in pool.map(lambda model: model.fit_transform(curved), both):
            np.testing.assert_array_equal(z, alone.fit_transform(curved))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture(scope="module")
def straight():
    random = np.random.default_rng(0)
    return random.standard_normal((2500, 12)) / np.arange(1, 13)


def test_training_that_nobody_asked_for_stops_once_it_has_settled(straight, monkeypatch, tmp_path):
    monkeypatch.setattr(odin, "_solved_again", None)
    model, path = ODIN(2, random_state=0).fit(straight), tmp_path / "state"
    assert (model.stop_reason_, model.best_step_) == ("plateau", 0)
    assert 400 <= model.history_[-1]["step"] < 700
    solved = ODIN(2, solver="ridge").fit_transform(straight)
    np.testing.assert_array_equal(model.transform(straight), solved)

    with pytest.raises(SystemExit):
        ODIN(2, random_state=0).fit(straight, checkpoint=path, callback=crash_after(300))
    resumed = ODIN(2, random_state=0).fit(straight, checkpoint=path, resume=True)
    assert resumed.history_ == model.history_


def test_training_that_was_asked_for_takes_every_step(straight):
    model = ODIN(2, batch_size=500, random_state=0).fit(straight)
    assert (model.stop_reason_, model.history_[-1]["step"]) == ("finished", 1000)


def test_networks_that_settle_ahead_of_the_solve_are_kept(monkeypatch):
    """On three quarters of a circle no linear coordinate tells the two ends apart."""
    random = np.random.default_rng(0)
    angles = random.uniform(0, 4.7, 2500)
    x = np.c_[np.cos(angles), np.sin(angles)] + 0.01 * random.standard_normal((2500, 2))
    monkeypatch.setattr("odin_fast.training.loop._STILL", 10)
    model = ODIN(1, random_state=0).fit(x)
    assert model.stop_reason_ == "plateau"
    assert model.prefix_errors_[0] < 0.3 * ODIN(1, solver="ridge").fit(x).prefix_errors_[0]
