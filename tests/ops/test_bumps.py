"""The kernels of bumps, against their twins."""

import pytest
import torch

from odin_fast.ops import backend, bumps
from tests import paper


def problem(rows, inputs, count, outputs):
    x = (torch.randn(rows, inputs + 2) * torch.linspace(0, 3, rows)[:, None]).double()[:, 1:-1]
    scales, centres = torch.rand(inputs).double(), torch.randn(count, inputs).double() / inputs
    return x, scales, centres, torch.randn(count, outputs).double(), torch.tensor(1.5).double()


@pytest.mark.parametrize(
    "shape", [(0, 1, 1, 1), (1, 1, 1, 1), (31, 2, 33, 1), (500, 5, 256, 32), (77, 9, 131, 7)]
)
def test_against_the_twin(shape, instruction_set):
    given = problem(*shape)
    torch.testing.assert_close(backend.native_cpu().bumps(*given), bumps.summed(*given))
    if shape[0] > 1:
        paper.assert_near(backend.native_cpu().bumps(*given), bumps.summed(*given), 1e-12)


def test_a_row_has_the_same_bits_in_any_batch(instruction_set):
    x, *rest = problem(300, 3, 50, 5)
    whole = backend.native_cpu().bumps(x, *rest)
    for part in (slice(7, 8), slice(3, 100, 7)):
        assert torch.equal(backend.native_cpu().bumps(x[part], *rest), whole[part])


def test_far_rows_give_zero_and_nan_stays(instruction_set):
    x, *rest = problem(3, 2, 9, 2)
    x[:, 0] = x.new_tensor([1e300, -torch.inf, torch.nan])
    for got in (backend.native_cpu().bumps(x, *rest), bumps.summed(x, *rest)):
        assert not got[:2].any()
        assert got[2].isnan().all()


def test_a_wrong_shape_is_refused(instruction_set):
    x, scales, centres, heights, reach = problem(3, 2, 9, 2)
    with pytest.raises(ValueError, match="centres must be"):
        backend.native_cpu().bumps(x, scales, centres[1:], heights, reach)


@pytest.mark.parametrize("shape", [(0, 1, 1), (1, 1, 1), (31, 2, 33), (500, 5, 256), (77, 9, 131)])
def test_the_table_against_its_twin(shape, instruction_set):
    points, _, centres, *_ = problem(*shape, 1)
    given = points, torch.arange(len(points)) % 3, centres, torch.arange(len(centres)) % 4, 2.0
    for ours, wanted in zip(
        backend.native_cpu().bump_table(*given), bumps.table(*given), strict=True
    ):
        torch.testing.assert_close(ours, wanted, rtol=1e-11, atol=0)


@pytest.mark.parametrize(("rows", "inputs", "count"), [(1, 1, 1), (37, 3, 37), (900, 6, 144)])
def test_the_farthest_against_its_twin(rows, inputs, count, instruction_set):
    # On a lattice many are equally far, and the first of those must win.
    for points in (torch.randn(rows, inputs).double(), torch.randint(3, (rows, inputs)).double()):
        given = points, torch.arange(0, rows, 20), count
        assert torch.equal(backend.native_cpu().farthest(*given), bumps.farthest(*given))


def test_the_farthest_refuses_a_row_that_is_not_there(instruction_set):
    with pytest.raises(ValueError, match="given must be from 0 to 4"):
        backend.native_cpu().farthest(torch.randn(5, 2).double(), torch.tensor([5]), 3)
