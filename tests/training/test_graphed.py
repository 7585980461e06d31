"""The graphed stepper, on a pretended GPU and on any real one."""

import contextlib
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.backends import cudnn
from torch.utils._pytree import tree_map_only

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE
from odin_fast.nn import MLP, Conv
from odin_fast.training import feed, steppers
from odin_fast.training.determinism import repeatable_convolutions
from odin_fast.training.eager import EagerStepper
from odin_fast.training.graphed import GraphedStepper
from odin_fast.training.optimiser import Optimiser
from odin_fast.training.rehearsal import NotCapturableError, rehearse
from tests import pretend_gpu
from tests.conftest import needs_gpu
from tests.training.cases import PLAN, Case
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
    assert card.replays == 1 + 50  # the check, and the steps
    assert waits == []
    assert len(card.waits) < 40 * len(model.history_)


def test_rows_that_do_not_fit_are_streamed(gpu, data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)
    monkeypatch.setattr(feed, "_Resident", None)
    model = ODIN(anchors=[0], **SMALL).fit(*data)
    assert model.stepper_.startswith("graphed")
    assert model.history_[-1]["score"] < model.history_[0]["score"]


@pytest.mark.parametrize("most_resident", [0, 2**26], ids=["streamed", "resident"])
def test_a_look_at_the_first_batch_takes_nothing_from_the_steps(most_resident, data, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_RESIDENT_VALUES", most_resident)
    firsts, choose, run = [], steppers.choose, EagerStepper.run
    monkeypatch.setattr(
        steppers, "choose", lambda *given: firsts.append(given[3]) or choose(*given)
    )
    monkeypatch.setattr(
        EagerStepper, "run", lambda self, draws: firsts.append(draws.batch(0)) or run(self, draws)
    )
    BetaVAE(**SMALL | {"device": "cpu"}).fit(data[0])
    assert all(map(torch.equal, firsts[0], firsts[1]))


@pytest.mark.parametrize("network", [MLP((8,)), pytest.param(Conv((6, 6)), marks=needs_gpu)])
def test_resuming_gives_the_unbroken_model(network, gpu, data, tmp_path):
    options = SMALL | {"network": network}
    model, where = BetaVAE(**options), {"checkpoint": tmp_path / "state", "resume": True}
    with pytest.raises(SystemExit):
        model.fit(data[0], **where, callback=crash_after(3))
    assert model.fit(data[0], **where).history_ == BetaVAE(**options).fit(data[0]).history_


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


class Rebinds(nn.Linear):
    """A replay would read the first mean for ever."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("mean", torch.zeros(sizes[0]))

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + x.detach().abs().mean(0)
        return super().forward(x - self.mean)


class SetsItselfUp(nn.Linear):
    """From its first batch, which the rehearsal would use up."""

    is_set_up = False

    def forward(self, x):
        if self.training and not self.is_set_up:
            self.is_set_up = True
            self.bias.detach().add_(x.detach().abs().mean())
        return super().forward(x)


class WaitsUnseen(nn.Linear):
    """Only the capture can find this out. The eager steps must then still be able to draw."""

    def forward(self, x):
        torch.cuda.synchronize()
        return super().forward(nn.functional.dropout(x, 0.1, self.training))


CAUSES = {
    ReadsBack: "waits",
    Masks: "waits",
    Anneals: "constants",
    ChangesLater: "keeps count",
    Rebinds: "replaces a tensor",
    SetsItselfUp: "differs from the eager step",
    WaitsUnseen: "operation",
}


@pytest.mark.parametrize(
    "update",
    [
        lambda held: held.append(0.9 * held.pop()),
        lambda held: setattr(held[-1], "data", 0.9 * held[-1]),
        lambda held: held.append(held.pop(0)),
    ],
    ids=["rebound", "its data rebound", "taken in turn"],
)
def test_state_must_stay_at_one_address_wherever_it_is_kept(update):
    held = [torch.ones(3) for _ in range(5)]
    rehearse(lambda: held[-1].mul_(0.9) + torch.tensor([1.0, 2, 3]), nn.Identity())
    with pytest.raises(NotCapturableError, match="replaces a tensor"):
        rehearse(lambda: (update(held), held[-1] + 1), nn.Identity())


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: torch.linalg.solve(a, a),
        lambda a: torch.cholesky_solve(a, a),
        *(getattr(torch.linalg, name) for name in ("inv", "cholesky", "eigh", "svdvals", "pinv")),
        *(torch.inverse, torch.matrix_exp),
    ],
)
def test_a_solver_is_known_to_wait(solve):
    a = torch.eye(3)
    rehearse(lambda: torch.linalg.cross(a, a).norm(), nn.Identity())
    with pytest.raises(NotCapturableError, match="waits for the host"):
        rehearse(lambda: solve(a), nn.Identity())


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


def without_adam(ops):
    return [call for call in ops if "fused_adam" not in str(call[0])]


def at_half_the_rate(ops):
    return [(op, a, kw | {"lr": kw["lr"] / 2} if "lr" in kw else kw, out) for op, a, kw, out in ops]


def without_the_moving_average(ops):
    copy = torch.ops.aten.copy_.default
    return [call for call in ops if call[0] is not copy or call[1][0].dtype != torch.float64]


def with_a_nan(ops):
    weight = next(args[0][0] for op, args, *_ in ops if "fused_adam" in str(op))
    return [*ops, (torch.ops.aten.fill_.Scalar, (weight, torch.nan), {}, [weight])]


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        (without_adam, "weights"),
        (at_half_the_rate, "weights"),
        (without_the_moving_average, "penalty.moments"),
        (with_a_nan, "weights, by nan"),
    ],
)
def test_a_wrong_replay_gives_way_to_the_eager_steps(fault, where, card, monkeypatch):
    def replay(graph, right=pretend_gpu.Graph.replay):
        graph.ops = fault(graph.ops)
        right(graph)

    monkeypatch.setattr(pretend_gpu.Graph, "replay", replay)
    case, plan = Case(MLP((5,))), replace(PLAN, device=pretend_gpu.CARD)
    ours, theirs = (case.objective(torch.float32).cuda() for _ in range(2))
    draws = tree_map_only(torch.Tensor, lambda t: t.cuda(), case.draws(0, 2, torch.float32))
    with pytest.warns(RuntimeWarning, match=f"in {where}.*report.*odin-fast info") as caught:
        stepper = steppers.choose(ours, Optimiser(ours), plan, draws.batch(0))
    losses = stepper.run(draws)
    assert (len(caught), card.replays) == (1, 1)
    assert torch.equal(losses, EagerStepper(theirs, Optimiser(theirs), plan, "").run(draws))


class KeepsTables(nn.Linear):
    """One is made on first use, and one holds what cannot be subtracted from itself."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("gains", None, persistent=False)
        self.register_buffer("bounds", torch.tensor([torch.inf, torch.nan]), persistent=False)

    def forward(self, x):
        if self.gains is None and self.training:
            self.gains = x.new_ones(x.shape[1])
        return super().forward(x * self.gains if self.training else x)


def test_state_that_a_graph_can_keep_is_no_obstacle(gpu, data):
    encoder = nn.Sequential(KeepsTables(36, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    model = ODIN(**SMALL | {"network": (encoder, nn.Linear(2, 36))}).fit(data[0])
    assert model.stepper_.startswith("graphed")


def test_cudnn_repeats_itself_during_a_fit_and_only_then(gpu, data, monkeypatch):
    monkeypatch.setattr(cudnn, "benchmark", True)
    seen = set()
    Autoencoder(network=Conv((6, 6), (2,)), **SHORT | {"epochs": 1}).fit(
        data[0], callback=lambda _: seen.add((cudnn.deterministic, cudnn.benchmark))
    )
    assert seen == {(True, False)}

    first, second = (repeatable_convolutions(pretend_gpu.CARD) for _ in range(2))
    with contextlib.ExitStack() as later:  # fits in two threads, of which the first ends first
        with first:
            later.enter_context(second)
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)
