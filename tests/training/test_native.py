"""The native stepper against its twin, the eager one, on the same draws."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from odin_fast.nn import MLP, DendriticDecoder
from odin_fast.nn.objectives import Objective
from odin_fast.training.eager import EagerStepper
from odin_fast.training.native import NativeStepper, lower
from odin_fast.training.optimiser import Optimiser
from tests.training.cases import PLAN, Case

CASES = {
    "default": Case(MLP(), width=32, k=5, batch=512),
    "odd sizes": Case(),
    "anchors": Case(anchors=2),
    "no penalty": Case(orth_weight=0, anchors=1),
    "cosine, relu": Case(MLP((9,), "relu"), penalty="cosine", skipped=(0, 2)),
    "more turns than prefixes": Case(turns=(0, 1, 1, 2, 3, 3, 3)),
    "gram, tanh": Case(MLP((50, 3, 33), "tanh"), penalty="gram", orth_weight=1e-4),
    "bare, sigmoid": Case(MLP((17,), sigmoid=True), is_corrected=False),
    "no hidden layer": Case(MLP(())),
    "one of everything": Case(MLP((1,)), width=1, k=1, batch=1),
    "deep panels": Case(MLP((131,)), width=261, k=18, batch=203),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def native(objective, optimiser, case):
    return NativeStepper(lower(objective), optimiser)


def eager(objective, optimiser, case):
    return EagerStepper(objective, optimiser, replace(PLAN, batch_rows=case.batch), "")


def after(case, *calls, dtype=torch.float64, objective=None, weight_decay=0):
    """All that a run leaves, when each call takes so many steps by such a stepper."""
    objective = objective or case.objective(dtype)
    optimiser, losses = Optimiser(objective, weight_decay), []
    for make, count in calls:
        draws = case.draws(len(losses), count, dtype)
        losses += make(objective, optimiser, case).run(draws).tolist()
    losses = torch.tensor(losses, dtype=torch.float64)
    return {"losses": losses, **objective.state_dict(), **optimiser.state()}


def assert_alike(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name, wanted in theirs.items():
        atol = tolerance * float(wanted.abs().max())
        torch.testing.assert_close(
            ours[name], wanted, rtol=0, atol=atol, msg=f"{name}: {{}}".format
        )


@each_case
@pytest.mark.usefixtures("instruction_set", "threads")
def test_gradients_and_whole_steps_are_the_eager_ones(case):
    # Adam's first moment after one step is a tenth of the gradient, whose scale a step would hide.
    ours, theirs = after(case, (native, 1)), after(case, (eager, 1))
    assert all(moment.any() for name, moment in theirs.items() if name.endswith("exp_avg"))
    assert_alike(ours, theirs, 1e-10)
    assert_alike(after(case, (native, 6)), after(case, (eager, 6)), 1e-8)


def test_the_cases_reach_past_both_clamps():
    case = CASES["odd sizes"]
    x, encoder = case.draws(0, 1).batch(0).x, case.objective().encoder
    assert (x * encoder.path.input_scale).abs().max() > 6 < encoder(x).abs().max()


@each_case
@pytest.mark.usefixtures("instruction_set")
def test_float32_gradients_have_float32_accuracy(case):
    ours, theirs = after(case, (native, 1), dtype=torch.float32), after(case, (eager, 1))
    wanted = {name: theirs[name] for name in theirs if name.endswith(("exp_avg", "losses"))}
    assert_alike({name: ours[name].double() for name in wanted}, wanted, 2e-5)


@pytest.mark.usefixtures("instruction_set", "threads")
@pytest.mark.parametrize("name", ["default", "anchors"])
def test_the_steps_in_a_call_change_no_bit(name):
    runs = ([(native, 9)], [(native, 9)], [(native, 1), (native, 5), (native, 3)])
    whole, *others = (after(CASES[name], *calls, dtype=torch.float32) for calls in runs)
    for other in others:
        assert_alike(other, whole, 0)


def test_either_stepper_goes_on_from_the_other():
    case = CASES["anchors"]
    mixed = after(case, (eager, 2), (native, 3), (eager, 2))
    assert_alike(mixed, after(case, (eager, 7)), 1e-8)


@pytest.mark.usefixtures("instruction_set")
def test_weight_decay_shrinks_each_parameter_by_its_rate():
    case = CASES["default"]
    rate, before = case.draws(0, 1).rates[0], dict(case.objective().named_parameters())
    plain, decayed = (after(case, (native, 1), weight_decay=decay) for decay in (0, 3))
    for name, values in before.items():
        torch.testing.assert_close(plain[name] - decayed[name], 3 * rate * values.detach())
    assert_alike(*(after(case, (make, 6), weight_decay=3) for make in (native, eager)), 1e-8)


def test_a_plain_autoencoder():
    case = Case(is_corrected=False, skipped=(0, 1, 2))
    ours, theirs = (
        after(case, (make, 3), objective=Objective(odin.encoder, odin.decoder))
        for make, odin in ((native, case.objective()), (eager, case.objective()))
    )
    assert_alike(ours, theirs, 1e-9)


@pytest.mark.parametrize("make", [native, eager])
def test_a_dead_units_moments_never_become_denormal(make):
    case = Case(MLP((4,), "relu"), is_corrected=False)
    objective = case.objective(torch.float32)
    objective.encoder[0].bias.detach().fill_(-1e6)
    optimiser = Optimiser(objective)
    moment = optimiser.state()["0.0.exp_avg"].fill_(2e-38)
    make(objective, optimiser, case).run(case.draws(0, 20, torch.float32))
    assert not moment.any()
    assert torch.tensor(1e-39) * 2 > 0  # the thread's mode is as it was


def test_a_dead_units_weights_decay_to_zero_and_not_to_denormals():
    case = Case(MLP((4,), "relu"), is_corrected=False)
    objective = case.objective(torch.float32)
    objective.encoder[0].bias.detach().fill_(-1e6)
    weights = objective.encoder[0].weight.detach().fill_(2e-38)
    eager(objective, Optimiser(objective, 0.1), case).run(case.draws(0, 20, torch.float32))
    assert not weights.any()


def test_an_overflow_shows_in_the_loss_and_stays_out_of_the_average():
    case = Case()
    objective, draws = case.objective(), case.draws(0, 1)
    draws.table[draws.indices[0, 3]] = torch.inf
    assert native(objective, Optimiser(objective), case).run(draws).isnan().all()
    assert not objective.penalty.moments.any()


def test_a_row_outside_the_table_is_refused():
    case = Case()
    objective, draws = case.objective(), case.draws(0, 1)
    draws.indices[0, 0] = len(draws.table)
    with pytest.raises(ValueError, match="indices must be from 0 to 199"):
        native(objective, Optimiser(objective), case).run(draws)


class Subclass(DendriticDecoder):
    pass


@pytest.mark.parametrize(
    "spoil",
    [
        lambda o: o.encoder.correction[0].register_forward_hook(lambda *_: None),
        lambda o: o.encoder.register_full_backward_hook(lambda *_: None),
        lambda o: o.encoder.correction.insert(1, nn.Dropout()),
        lambda o: o.decoder.decoder.correction[0].bias.requires_grad_(False),
        lambda o: setattr(o.decoder, "sampled", False),
        lambda o: setattr(o.decoder, "__class__", Subclass),
    ],
)
def test_what_the_kernel_would_get_wrong_is_not_lowered(spoil):
    objective = Case().objective()
    assert not isinstance(lower(objective), str)
    spoil(objective)
    assert isinstance(lower(objective), str)
