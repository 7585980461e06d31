"""The graphed stepper, on a pretended GPU and on any real one."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE
from odin_fast.nn import MLP, Conv
from odin_fast.training import feed, steppers
from odin_fast.training.eager import EagerStepper
from odin_fast.training.graphed import GraphedStepper
from odin_fast.training.rehearsal import NotCapturableError, rehearse
from tests.training.test_loop import crash_after, with_dropout

SHORT = {"epochs": 2, "batch_size": 100, "random_state": 0, "device": "cuda"}
SMALL = {"network": MLP((8,)), **SHORT}
MODELS = {
    "default": lambda: ODIN(5, **SHORT),
    "exact": lambda: ODIN(3, prefixes="exact", scaling="channel", remove_mean=True, **SMALL),
    "ensemble": lambda: ODIN(ensemble=True, subspace=None, **SMALL),
    "anchors": lambda: ODIN(anchors=[0], **SMALL),
    "random": lambda: ODIN(init="random", anchors=[1], **SMALL),
    "conv": lambda: ODIN(network=Conv((6, 6), (2,)), **SHORT),
    "dropout": lambda: ODIN(network=with_dropout(), **SHORT),
    "autoencoder": lambda: Autoencoder(**SMALL),
    "polca": lambda: POLCA(classification_weight=1, **SMALL),
    "vae": lambda: BetaVAE(dendritic=True, **SMALL),
}


@pytest.fixture
def data(curved):
    return curved[:300], (curved[:300, 22] > curved[:300, 13]).astype(float)


def train_eagerly(monkeypatch):
    monkeypatch.setattr(steppers, "GraphedStepper", lambda *given: EagerStepper(*given[:3], ""))


def course(model):
    return np.array([[entry["loss"], *entry["errors"]] for entry in model.history_[1:]])


@pytest.mark.filterwarnings("ignore:the spectra hardly predict")
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_replaying_takes_the_eager_steps(make, gpu, data, monkeypatch):
    graphed = make().fit(*data)
    assert graphed.stepper_ == "graphed, on cuda:0"
    z = graphed.transform(data[0])
    np.testing.assert_allclose(z, graphed.set_params(device="cpu").transform(data[0]), 1e-4, 3e-4)
    train_eagerly(monkeypatch)
    np.testing.assert_allclose(course(graphed), course(make().fit(*data)), rtol=1e-3)


def test_the_default_model_has_fixed_shapes_and_waits_only_to_validate(card, data, monkeypatch):
    waits = []

    def watched(method):
        def run(*args):
            before, result = len(card.waits), method(*args)
            waits.extend(card.waits[before:])
            return result

        return run

    monkeypatch.setattr(feed.Feed, "draw", watched(feed.Feed.draw))
    monkeypatch.setattr(GraphedStepper, "run", watched(GraphedStepper.run))
    model = ODIN(5, device="cuda", epochs=50).fit(data[0])
    # There is a graph only if the rehearsal saw no shape change, and the capture saw no wait.
    assert card.replays == 50
    assert waits == []
    assert len(card.waits) < 40 * len(model.history_)


def test_rows_that_do_not_fit_are_streamed(gpu, data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    monkeypatch.setattr(feed, "_Resident", None)
    model = ODIN(anchors=[0], **SMALL).fit(*data)
    assert model.stepper_.startswith("graphed")
    assert model.history_[-1]["score"] < model.history_[0]["score"]


def test_resuming_gives_the_unbroken_model(gpu, data, tmp_path):
    model, where = BetaVAE(**SMALL), {"checkpoint": tmp_path / "state", "resume": True}
    with pytest.raises(SystemExit):
        model.fit(data[0], **where, callback=crash_after(3))
    assert model.fit(data[0], **where).history_ == BetaVAE(**SMALL).fit(data[0]).history_


class ReadsBack(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() != 7 else x


class Masks(nn.Linear):
    def forward(self, x):
        return super().forward(x) + 0 * x[x > 0].sum()


class Anneals(nn.Linear):
    """A replay would freeze its count, and train another model without a word."""

    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (1 + 1e-9 * self.calls)


class ChangesLater(Anneals):
    def forward(self, x):
        self.calls += self.training
        return nn.Linear.forward(self, x) * (1 + (self.calls > 1000))


CAUSES = {ReadsBack: "waits", Masks: "waits", Anneals: "constants", ChangesLater: "keeps count"}


def test_a_cpu_scalar_that_changes_is_not_frozen():
    x = torch.ones(3, device="meta")
    rehearse(lambda: x * torch.ones(()), nn.Identity())
    with pytest.raises(NotCapturableError, match="constants"):
        rehearse(lambda: x * torch.rand(()), nn.Identity())


@pytest.mark.parametrize(("layer", "cause"), [*CAUSES.items(), (None, "geoopt")])
def test_what_cannot_be_captured_trains_eagerly_after_one_warning(
    layer, cause, gpu, data, monkeypatch
):
    options = {"network": (layer(36, 2), nn.Linear(2, 36))} if layer else {"stiefel": True}
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = ODIN(**SMALL | options).fit(data[0])
    assert [cause in str(warning.message) for warning in caught] == [True]
    assert model.stepper_.startswith("eager")
    train_eagerly(monkeypatch)  # the rehearsal left no trace
    np.testing.assert_allclose(course(model), course(ODIN(**SMALL | options).fit(data[0])), 1e-4)
