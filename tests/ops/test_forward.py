"""The forward kernel of dense networks, against its twin in float64."""

import itertools
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from odin_fast.ops import reference
from odin_fast.ops.forward import forward
from odin_fast.ops.networks import Activation, Inputs, Layer

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "gaps": lambda x: x.repeat(1, 2)[:, : x.shape[1]],
}


def network(widths, activation, dtype, device):
    return [
        Layer(
            torch.randn(after, before, dtype=dtype, device=device) / before**0.5,
            torch.randn(after, dtype=dtype, device=device) if after % 3 else None,
            activation,
        )
        for before, after in itertools.pairwise(widths)
    ]


def widened(parts):
    return parts._make(p.double() if isinstance(p, torch.Tensor) else p for p in parts)


@torch.no_grad()
@given(
    rows=st.integers(0, 70),
    widths=st.lists(st.integers(1, 55) | st.integers(120, 270), min_size=2, max_size=4),
    activation=st.sampled_from(get_args(Activation)),
    dtypes=st.sampled_from(["ff", "fd", "dd"]),
    layout=st.sampled_from(list(LAYOUTS)),
    options=st.tuples(st.booleans(), st.booleans(), st.sampled_from([1.5, torch.inf])),
)
def test_values(each_backend, rows, widths, activation, dtypes, layout, options):
    data, real = (torch.float32 if letter == "f" else torch.float64 for letter in dtypes)
    is_scaled, remove_mean, reach = options
    offset, gain = torch.randn(2, widths[0], dtype=real, device=each_backend)
    inputs = Inputs(*((offset, gain) if is_scaled else (None, None)), remove_mean, reach)
    x = LAYOUTS[layout](torch.randn(rows, widths[0], dtype=data, device=each_backend))
    layers = network(widths, activation, real, each_backend)
    wanted = reference.forward(x, [*map(widened, layers)], widened(inputs), None, True)
    tolerance = 1e-12 if real == torch.float64 else 2e-5
    got = forward(x, layers, inputs, with_squares=True)
    torch.testing.assert_close(widened(got), wanted, rtol=tolerance, atol=tolerance)
    narrow = forward(x, layers, inputs, got.outputs.new_empty(got.outputs.shape, dtype=data))
    torch.testing.assert_close(narrow.outputs, got.outputs.to(data), rtol=0, atol=0)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("activation", ["silu", "relu", "tanh", "sigmoid"])
def test_activations_over_their_whole_range(each_backend, activation, dtype):
    sizes = torch.logspace(-6, 4, 2000, dtype=dtype, device=each_backend)
    x = torch.cat([sizes, -sizes, sizes.new_tensor([0, 1e12, -1e12, torch.nan])])[:, None]
    got = forward(x, [Layer(x.new_ones(1, 1), None, activation)]).outputs.double()
    wanted, epsilon = getattr(torch.nn.functional, activation)(x.double()), torch.finfo(dtype).eps
    torch.testing.assert_close(got, wanted, rtol=4 * epsilon, atol=4 * epsilon, equal_nan=True)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_rows_bits_do_not_depend_on_the_other_rows(instruction_set, dtype):
    x, layers = torch.randn(3000, 141, dtype=dtype), network([141, 50, 3], "silu", dtype, "cpu")
    inputs = Inputs(remove_mean=True)
    whole = forward(x, layers, inputs).outputs
    x[1000] = torch.nan
    for rows in (slice(5, 6), slice(1001, 1040), slice(7, 1000, 3)):
        assert torch.equal(forward(x[rows], layers, inputs).outputs, whole[rows])
    assert forward(x, layers, inputs).outputs.isnan().any(1).nonzero().tolist() == [[1000]]


@torch.no_grad()
def test_layers_that_do_not_meet_are_refused(instruction_set):
    layers = [Layer(torch.ones(3, 4)), Layer(torch.ones(2, 5))]
    with pytest.raises(ValueError, match=r"weight must be \(2, 3\)"):
        forward(torch.ones(6, 4), layers)
