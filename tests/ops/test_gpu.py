"""What only a real GPU can show."""

import pytest
import torch

from odin_fast.functional import linear_loss, prefix_decode, prefix_errors
from tests import paper
from tests.conftest import needs_gpu
from tests.ops.cases import as_tuple, check_against_paper, each_op

pytestmark = [needs_gpu, pytest.mark.gpu]


def step(op, inputs):
    outputs = as_tuple(op(*inputs))
    return [*outputs, *torch.autograd.grad(sum(out.sum() for out in outputs), inputs)]


@each_op
def test_a_side_stream(op):
    inputs = op.inputs(500, 1340, 5, dtype=torch.float32, device="cuda")
    wanted = [result.detach() for result in step(op, inputs)]
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        late = [torch.full_like(value, torch.nan) for value in inputs]
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would read the NaN
        late = [to.copy_(v.detach()).requires_grad_() for to, v in zip(late, inputs, strict=True)]
        got = step(op, late)
    stream.synchronize()
    assert all(map(torch.equal, got, wanted))


@each_op
@pytest.mark.parametrize("k", [5, 32])
def test_graph_capture(op, k):
    """Capture also fails on any synchronisation with the host, or allocation outside torch."""
    inputs = op.inputs(480, 1340, k, dtype=torch.float32, device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(op, inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        captured = step(op, inputs)
    for value in inputs:
        value.detach().mul_(0.5)
    graph.replay()
    fresh = [value.detach().requires_grad_() for value in inputs]
    for got, wanted in zip(captured, step(op, fresh), strict=True):
        paper.assert_near(got, wanted, 1e-6)


@each_op
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current(op):
    check_against_paper(op, op.inputs(device="cuda:1"), 1e-12)
    assert torch.cuda.current_device() == 0


@each_op
@pytest.mark.parametrize(
    "shape",
    [
        *[(20_000, 1340, 5), (20_000, 960, 5), (3000, 2048, 8), (3000, 1536, 16), (6000, 768, 16)],
        *[
            (20_000, 1340, 8),
            (20_000, 1341, 16),
            (5000, 1340, 64),
            (300, 50_000, 5),
            (10**6, 48, 9),
        ],
    ],
)
def test_grids_that_loop(op, shape):
    check_against_paper(op, op.inputs(*shape, device="cuda"), 1e-11)
    if not op.function.keywords.get("relu"):  # rounding would flip a few of so many gates
        check_against_paper(op, op.inputs(*shape, dtype=torch.float32, device="cuda"), 1e-4)


def test_decodings_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GB")
    z, weight = (
        torch.randn(rows, 64, device="cuda", requires_grad=True) for rows in (32_768, 1340)
    )
    decodings = prefix_decode(z, weight).decodings
    paper.assert_near(decodings[-1], z @ weight.T, 1e-5)
    upstream = torch.zeros_like(decodings)
    upstream[-1].normal_()
    paper.assert_near(torch.autograd.grad(decodings, z, upstream)[0], upstream[-1] @ weight, 1e-5)


@pytest.mark.parametrize("k", [5, 64])
def test_no_temporary_as_large_as_x(k):
    x = torch.randn(288_000, 1340, device="cuda")
    z, weight = (torch.randn(rows, k, device="cuda", requires_grad=True) for rows in x.shape)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    linear_loss(x, weight).loss.backward()
    prefix_errors(x, z, weight).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < x.nbytes / 4
