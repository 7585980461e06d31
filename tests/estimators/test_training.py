"""The loop's steps, checkpoints and interruptions."""

import os
import signal

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from torch.utils._python_dispatch import TorchDispatchMode

from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training import loop
from odin_fast.training.optimiser import Optimiser
from tests.estimators.test_odin import quick


def at_step(monkeypatch, when, action):
    take_step = loop.take_step

    def watched(objective, optimiser, batch, step, *rest):
        if step == when:
            monkeypatch.undo()
            action()
        return take_step(objective, optimiser, batch, step, *rest)

    monkeypatch.setattr(loop, "take_step", watched)


def crash():
    raise SystemExit


@pytest.mark.parametrize(
    "options",
    [{"prefixes": "sampled"}, {"stiefel": True}, {"init": "random", "schedule": "step"}],
    ids=str,
)
def test_resuming_gives_the_unbroken_model(options, curved, tmp_path, monkeypatch):
    unbroken, path = quick(epochs=5, **options).fit(curved), tmp_path / "state"
    at_step(monkeypatch, 31, crash)
    with pytest.raises(SystemExit):
        quick(epochs=5, **options).fit(curved, checkpoint=path)
    at_step(monkeypatch, 0, crash)  # it must not start again
    resumed = quick(epochs=5, **options).fit(curved, checkpoint=path, resume=True)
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


def test_ctrl_c_keeps_the_best_state_and_can_be_resumed(curved, tmp_path, monkeypatch):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    at_step(monkeypatch, 100, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.warns(ConvergenceWarning, match="interrupted by step 101"):
        model = quick().fit(curved, checkpoint=tmp_path / "state")
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert model.prefix_errors_[0] < 0.7 * model.pca_prefix_errors_[0]
    model.fit(curved, checkpoint=tmp_path / "state", resume=True)
    np.testing.assert_array_equal(model.transform(curved), quick().fit_transform(curved))


@pytest.mark.parametrize("sampled", [False, True])
def test_a_step_never_reads_a_value_back(sampled, device):
    called = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            called.add(op.__name__.split(".")[0])
            return op(*args, **(kwargs or {}))

    network = MLP((8,), "relu")
    decoder = DendriticDecoder(
        network.decoder(40, 4), 4, weights=[1, 0, 2, 1], sampled=sampled, chunk_bytes=500
    )
    objective = OdinObjective(network.encoder(40, 4), decoder, OrthogonalityPenalty(4), 1.0, 32).to(
        device
    )
    optimiser, batch = Optimiser(objective), torch.randn(32, 40, device=device)
    with Recorder():
        loop.take_step(objective, optimiser, batch, 0, 1e-3, False)
    assert "_fused_adam_" in called
    assert not called & {"_local_scalar_dense", "nonzero", "is_nonzero", "equal", "masked_select"}


def test_a_dead_units_moments_never_become_denormal():
    layer = torch.nn.Linear(1, 1, bias=False)
    optimiser, smallest = Optimiser(layer), 1.0
    for step in range(1000):
        layer.weight.grad = torch.full((1, 1), float(step == 0))
        optimiser.step(step, 1e-3)
        smallest = min(smallest, optimiser.state()["0.0.exp_avg"].item() or 1)
    assert 1e-30 < smallest < 1e-23
