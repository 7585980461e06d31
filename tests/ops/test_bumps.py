"""The kernel that sums bumps, against its twin."""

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
