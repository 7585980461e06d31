"""The kernel that completes rows, against its twin in float64; and the twin against the formula."""

import pytest
import torch

from odin_fast.ops import backend
from odin_fast.ops.completing import Expectation, completed
from tests import paper


def problem(rows, n, rank):
    axes = torch.linalg.qr(torch.randn(n, rank, dtype=torch.float64)).Q.T
    is_used = (torch.arange(n) != 5).double()
    expected = Expectation(torch.randn(n).double(), axes, 0.01 + torch.rand(rank).double(), is_used)
    x, weights = torch.randn(2, rows, n, dtype=torch.float64)
    x[torch.rand(rows, n) < 0.2] = torch.nan
    x[-1] = torch.nan
    weights[::2] *= 3  # so that some are capped
    return x, weights.exp() * (torch.rand(rows, n) > 0.2) * 3 * torch.rand(rows, 1), expected


def natively(x, weights, expected, typical, dtype=torch.float64, scores=None):
    out, expected = x.new_empty(x.shape, dtype=dtype), [part.to(dtype) for part in expected]
    weights = None if weights is None else weights.to(dtype).expand(x.shape)
    solved = backend.native_cpu().complete(
        x.to(dtype), weights, Expectation(*expected), typical, out, scores
    )
    return out, solved


def test_the_scores_are_the_posterior_mean():
    x, weights, expected = problem(9, 30, 4)
    (mean, axes, priors, is_used), weights = expected, weights.clamp(max=2).ceil()
    _, solved = completed(x, weights, expected, typical=100.0)
    for row, w, scores, resolved in zip(x, weights, *solved[:2], strict=True):
        u = w * is_used * ~row.isnan() / 100
        covariance = torch.linalg.inv(axes * u @ axes.T + priors.diag())
        torch.testing.assert_close(scores, covariance @ axes @ (u * (row - mean).nan_to_num()))
        torch.testing.assert_close(resolved, 1 - covariance.diagonal() * priors)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 3e-5)])
@pytest.mark.parametrize("kind", ["none", "values", "rows", "channels"])
@pytest.mark.parametrize("shape", [(2, 1, 1), (37, 7, 3), (70, 333, 24), (19, 900, 17)], ids=str)
def test_against_the_twin(dtype, tolerance, kind, shape, instruction_set, two_threads):
    x, weights, expected = problem(*shape)
    weights = {"none": None, "values": weights, "rows": weights[:, :1], "channels": weights[:1]}
    (ours, solved), (theirs, wanted) = (
        natively(x, weights[kind], expected, 1.0, dtype),
        completed(x, weights[kind], expected, 1.0),
    )
    for got, right in zip((ours, *solved), (theirs, *wanted), strict=True):
        torch.testing.assert_close(
            got.double(), right.double(), atol=10 * tolerance, rtol=tolerance
        )
    assert torch.equal(natively(x, weights[kind], expected, 1.0, dtype, solved.scores)[0], ours)
    if kind == "values":
        alone = natively(x[1:2], weights[kind][1:2], expected, 1.0, dtype)[0]
        assert torch.equal(alone, ours[1:2])


def test_a_whole_row_of_even_weights_is_left_as_it_is(instruction_set):
    _, _, expected = problem(1, 40, 6)
    x, expected = torch.randn(20, 40).double(), expected._replace(is_used=torch.ones(40).double())
    weights = 1 + torch.rand(20, 1).double()
    assert torch.equal(natively(x, weights, expected, 1.0)[0], x)
    paper.assert_near(completed(x, weights, expected, 1.0)[0], x, 1e-13)


@pytest.mark.parametrize("run", [natively, completed])
def test_a_fault_spoils_its_own_row_unless_it_lies_in_a_gap(run, instruction_set):
    _, _, expected = problem(1, 40, 6)
    x, weights = torch.randn(5, 40).double(), torch.ones(5, 40).double()
    weights[0, 9], weights[1, 9], x[2, 9] = -1, torch.inf, torch.inf
    weights[3, 9], x[3, 9], weights[4, 9] = 0, torch.inf, torch.nan
    is_finite = run(x, weights, expected, 0.0)[0].isfinite()
    assert is_finite.all(1).tolist() == [False, False, False, True, True]
