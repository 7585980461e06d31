"""The kernels that form and solve normal equations, against their twins."""

import pytest
import torch

from odin_fast.ops import backend, gram, ridges
from tests import paper

pytestmark = pytest.mark.usefixtures("instruction_set", "two_threads")


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (65, 32), (1000, 200), (130, 257)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_gram_matrix(shape, dtype):
    wide = (1e4 + torch.randn(shape[0], 2 * shape[1], dtype=torch.float64)).to(dtype)
    offset = 1e4 + torch.rand(shape[1], dtype=torch.float64)
    for x in (wide[:, shape[1] :], wide[:, ::2], wide[:, ::2].T.contiguous().T):
        for options in ((), (offset, 0.25)):
            paper.assert_near(backend.native_cpu().gram(x, *options), gram.gram(x, *options), 1e-13)


def test_no_rows_give_zeros_and_nan_spreads_along_its_channel():
    x = torch.randn(70, 9)
    assert not backend.native_cpu().gram(x[:0]).any()
    x[-1, 4] = torch.nan
    assert torch.equal(backend.native_cpu().gram(x).isnan(), gram.gram(x).isnan())


def systems(count, size, targets):
    rows = torch.randn(count + 1, size + 2, size, dtype=torch.float64)
    grams, sizes = rows.mT @ rows, torch.logspace(-3, 1, 3, dtype=torch.float64)
    return grams[1:], grams[0], sizes, torch.randn(count, size, targets, dtype=torch.float64)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 2), (2, 33, 32), (5, 144, 17), (1, 256, 40)])
def test_the_ridges(shape):
    given = systems(*shape)
    paper.assert_near(backend.native_cpu().ridges(*given), ridges.solved(*given), 1e-9)


def test_a_system_has_the_same_bits_beside_any_others_and_on_any_threads():
    grams, penalty, sizes, pulls = systems(4, 100, 5)
    grams[0] = -grams[0]
    whole = backend.native_cpu().ridges(grams, penalty, sizes, pulls)
    assert not whole[0, :, 0].isfinite().any()
    torch.set_num_threads(1)
    alone = backend.native_cpu().ridges(grams[2:3], penalty, sizes[1:2], pulls[2:3])
    assert torch.equal(alone, whole[2:3, :, 1:2])


def test_a_wrong_shape_is_refused():
    grams, penalty, sizes, pulls = systems(2, 5, 2)
    with pytest.raises(ValueError, match="penalty must be"):
        backend.native_cpu().ridges(grams, penalty[1:], sizes, pulls)
