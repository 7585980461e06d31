"""The ODIN paper's theorems, as corrected in docs/theory.md, through the native ops."""

import itertools
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

from odin_fast.functional import linear_loss, prefix_decode, prefix_errors
from odin_fast.linear import StiefelLinear
from odin_fast.linear.stiefel import geoopt


class Problem(NamedTuple):
    x: Tensor
    squares: Tensor  # of the singular values
    axes: Tensor
    k: int

    @property
    def best(self):
        return self.axes[:, : self.k]

    @property
    def captured(self):
        return float(self.squares[: self.k].cumsum(0).sum())

    @property
    def minimum(self):
        return self.k * float(self.squares.sum()) - self.captured


def orthonormal(rows, columns):
    return torch.linalg.qr(torch.randn(rows, columns, dtype=torch.float64)).Q


@st.composite
def problems(draw, ratios=(0.5, 0.9), tie=False):
    torch.manual_seed(draw(st.integers(0, 2**31)))
    k = draw(st.integers(2, 4))
    rows, n = draw(st.integers(k + 1, 40)), draw(st.integers(k + 1, 12))
    rank = min(rows, n)
    steps = draw(st.lists(st.floats(*ratios), min_size=rank - 1, max_size=rank - 1))
    values = torch.tensor([1.0, 1.0 if tie else steps[0], *steps[1:]], dtype=torch.float64).cumprod(
        0
    )
    axes = orthonormal(n, rank)
    return Problem(orthonormal(rows, rank) * values @ axes.T, values**2, axes, k)


penalties = st.sampled_from([0.0, 0.01, 1.0, 100.0])
close = lambda value: pytest.approx(value, rel=1e-10, abs=1e-12)  # noqa: E731


def odin(p, weight, orth_weight=1.0):
    return linear_loss(p.x, weight, orth_weight=orth_weight).loss


def plain(p, weight):
    return linear_loss(p.x, weight).prefix_errors[-1]


def plain_with_penalty(p, weight):
    return plain(p, weight) + prefix_decode(p.x @ weight, weight).orth_loss


def trace(p, weight):
    return prefix_decode(p.x @ weight, weight).gram.trace()


def turned(weight, i, j, angle):
    rotation = torch.zeros(weight.shape[1], weight.shape[1], dtype=torch.float64)
    rotation[i, j], rotation[j, i] = angle, -angle
    return weight @ rotation.matrix_exp()


def rivals(p):
    """Weights near the minimiser and far from it, orthonormal and not."""
    for size in (1e-3, 0.1, 1, 10):
        weight = p.best + size * torch.randn_like(p.best)
        yield from (weight, torch.linalg.qr(weight).Q, p.best * (1 + size))


def descend(loss, p):
    weight = (torch.randn_like(p.best) / len(p.best)).contiguous().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [weight],
        max_iter=600,
        tolerance_grad=1e-9,
        tolerance_change=0,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimiser.zero_grad()
        value = loss(p, weight)
        value.backward()
        return value

    optimiser.step(closure)
    return weight.detach()


def assert_matches(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(got, wanted.to(got), rtol=0, atol=tolerance)


by_training = settings(max_examples=4)
gentle = problems((0.7, 0.85))


@given(problems(), penalties)
def test_theorems_3_and_4_value_under_every_sign_flip(p, orth_weight):
    for signs in itertools.product((1, -1), repeat=p.k):
        assert odin(p, p.best * torch.tensor(signs), orth_weight).item() == close(p.minimum)


@given(problems(), penalties)
def test_theorems_3_and_4_no_weight_does_better(p, orth_weight):
    assert all(odin(p, weight, orth_weight) > p.minimum for weight in rivals(p))


@given(problems(), penalties)
def test_theorems_3_and_4_gradient_vanishes_whatever_the_penalty(p, orth_weight):
    weight = p.best.clone().requires_grad_()
    assert torch.autograd.grad(odin(p, weight, orth_weight), weight)[0].abs().max() < 1e-11


@given(problems(), penalties, st.floats(0.01, 1.5))
def test_theorems_3_and_4_swaps_and_rotations_are_strictly_worse(p, orth_weight, angle):
    for i, j in itertools.combinations(range(p.k), 2):
        for by in (angle, torch.pi / 2):
            assert odin(p, turned(p.best, i, j, by), orth_weight) > p.minimum + 1e-9


@pytest.mark.parametrize("orth_weight", [0.0, 1.0])
@by_training
@given(gentle)
def test_theorems_3_and_4_unconstrained_training_arrives(orth_weight, p):
    weight = descend(lambda p, weight: odin(p, weight, orth_weight), p)
    assert_matches((p.best.T @ weight).abs(), torch.eye(p.k))


@given(problems())
def test_a_heavy_penalty_makes_a_wrong_order_a_local_minimum(p):
    swapped, gap = turned(p.best, 0, 1, torch.pi / 2), float(p.squares[0] - p.squares[1])
    for orth_weight, is_trapped in ((0.9 / gap, False), (1.1 / gap, True)):
        rise = odin(p, turned(swapped, 0, 1, 0.01), orth_weight) - odin(p, swapped, orth_weight)
        assert bool(rise > 0) == is_trapped


@by_training
@given(gentle)
def test_theorems_3_and_4_training_on_the_manifold_arrives(p):
    layer = StiefelLinear(*p.best.shape, dtype=torch.float64)
    optimiser = geoopt.optim.RiemannianSGD(layer.parameters(), lr=0.3 / p.k, momentum=0.85)
    for _ in range(700):
        optimiser.zero_grad()
        layer.loss(p.x).loss.backward()
        optimiser.step()
    assert_matches((p.best.T @ layer.weight.detach()).abs(), torch.eye(p.k), 1e-3)


@given(problems())
def test_the_printed_value_is_the_captured_variance_and_not_the_minimum(p):
    printed = sum((p.k - i) * float(p.squares[i]) for i in range(p.k))
    assert printed == close(sum(trace(p, p.best[:, : j + 1]).item() for j in range(p.k)))
    assert printed + odin(p, p.best).item() == close(p.k * p.x.square().sum().item())
    exact_fit = p._replace(x=p.x @ p.best[:, :1] @ p.best[:, :1].T)  # would print k, but reaches 0
    assert odin(exact_fit, p.best).item() == close(0)


@given(problems())
def test_theorem_1_the_trace_is_greatest_on_any_rotation_of_the_axes(p):
    greatest = float(p.squares[: p.k].sum())
    assert trace(p, p.best @ orthonormal(p.k, p.k)).item() == close(greatest)
    assert all(trace(p, torch.linalg.qr(weight).Q) < greatest + 1e-12 for weight in rivals(p))


@given(problems())
def test_proposition_2_error_and_trace_add_up_to_a_constant(p):
    weight = orthonormal(*p.best.shape)
    assert (plain(p, weight) + trace(p, weight)).item() == close(float(p.squares.sum()))


@given(problems())
def test_lemma_7_the_projector_onto_a_range_beats_any_other_basis_of_it(p):
    assert all(plain(p, torch.linalg.qr(w).Q) <= plain(p, w) + 1e-12 for w in rivals(p))


@given(problems())
def test_theorem_12_value_at_every_permutation(p):
    minimum = float(p.squares[p.k :].sum())
    for order in itertools.permutations(range(p.k)):
        assert plain_with_penalty(p, p.best[:, order]).item() == close(minimum)
    assert all(plain_with_penalty(p, weight) > minimum for weight in rivals(p))


@given(problems())
def test_table_2_each_loss_has_exactly_its_symmetries(p):
    flipped, rotated, swapped = -p.best, turned(p.best, 0, 1, 0.4), p.best.flip(1)
    for loss, unchanged in [
        (plain, [True, True, True]),
        (plain_with_penalty, [True, False, True]),
        (lambda p, weight: odin(p, weight, 0.0), [True, False, False]),
        (odin, [True, False, False]),
    ]:
        rises = [
            (loss(p, weight) - loss(p, p.best)).item() for weight in (flipped, rotated, swapped)
        ]
        assert [rise < 1e-10 for rise in rises] == unchanged
        assert min(rises) > -1e-10


@by_training
@given(gentle)
def test_table_2_training_without_dendrites_finds_a_rotation_or_a_permutation(p):
    weight = descend(plain, p)
    assert_matches(weight @ weight.T, p.best @ p.best.T)  # Lemma 7: the orthogonal projector
    overlaps = (p.best.T @ descend(plain_with_penalty, p)).abs()
    assert_matches(overlaps.sort(0).values, torch.eye(p.k)[:, -1:].expand(-1, p.k), 1e-3)


@given(problems())
def test_b_2_1_no_linear_decoder_beats_the_tail_of_the_spectrum(p):
    bounds = p.squares.sum() - p.squares[: p.k].cumsum(0)
    assert_matches(linear_loss(p.x, p.best).prefix_errors, bounds, 1e-12)
    for weight in rivals(p):
        latents = torch.linalg.lstsq(weight, p.x.T).solution.T  # the best that any encoder can do
        assert (prefix_errors(p.x, latents, weight) >= bounds - 1e-12).all()


@given(problems(tie=True), penalties, st.floats(0.1, 1.5))
def test_ties_fix_only_the_subspace(p, orth_weight, angle):
    assert odin(p, turned(p.best, 0, 1, angle), orth_weight).item() == close(p.minimum)
    assert odin(p, turned(p.axes, 1, 2, angle)[:, : p.k], orth_weight) > p.minimum + 1e-9
    first = p._replace(k=1)  # the tie now straddles k, so even the subspace is free
    assert odin(first, turned(p.best, 0, 1, angle)[:, :1]).item() == close(first.minimum)
