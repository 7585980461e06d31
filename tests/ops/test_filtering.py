"""The preprocessing kernel against its twin in float64."""

import pytest
import torch

from odin_fast.ops import backend
from odin_fast.ops.filtering import Filter, filtered
from tests import paper


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize(("n", "window"), [(1, 0), (7, 3), (300, 0), (300, 11)])
def test_against_the_twin(dtype, tolerance, standardise, n, window, each_backend):
    native = backend.native_cpu()
    if native is None or str(each_backend) != "cpu":
        pytest.skip("this is the twin")
    x, kept = (torch.randn(90, n + 9, dtype=dtype) + 3)[::2, 1:], torch.arange(n)
    kept[n // 3 :] += 5
    firsts = (torch.arange(n) - window // 2).clamp(0, n - 2)
    how = Filter(kept, standardise, *([firsts, torch.randn(window, n)] if window else []))
    out = torch.empty(45, n, dtype=dtype)
    native.filter(x, how, out, 3)
    paper.assert_near(out.double(), filtered(x.double(), how), tolerance)
    with pytest.raises(ValueError, match="kept must be from 0"):
        native.filter(x, how._replace(kept=kept + 9), out, 1)
