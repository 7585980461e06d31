"""The checks of a GPU's kernels. The CPU's stand in for them, behind CUDA's own choice of sweep."""

import contextlib
import inspect
import itertools
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from odin_fast import LinearODIN
from odin_fast.cli import main
from odin_fast.functional import linear_loss
from odin_fast.ops import backend, reference, variants
from odin_fast.ops.checked import CheckedKernels
from odin_fast.ops.native import NativeKernels
from odin_fast.ops.pointers import DTYPE_CODES
from odin_fast.ops.variants import Sample, Variant, all_variants
from tests import pretend_gpu
from tests.conftest import needs_gpu
from tests.ops.cases import check_against_paper, each_op
from tests.pretend_gpu import CARD, CPU

native = pytest.importorskip("odin_fast._native")
pytestmark = pytest.mark.skipif(not hasattr(native, "cuda_backend"), reason="built without CUDA")
COMPILED = native.cpu_backends()[0]
CUDA_KERNELS, BUILD = backend._cuda_kernels, CheckedKernels.__init__
KERNELS = "decode", "decode_backward", "sweep", "errors", "tied_gradient", "untied_gradient"


class Planted:
    """Notes each call, and spoils the results of those that `is_struck` picks."""

    name = "cuda"

    def __init__(self, is_struck=lambda call: False, spoil=lambda result: result * 1.001):
        self.calls, self._is_struck, self._spoil = [], is_struck, spoil

    def __getattr__(self, kernel):
        def run(*args, **kwargs):
            given = inspect.signature(getattr(reference, kernel)).bind(*args, **kwargs)
            self.calls.append(call := SimpleNamespace(kernel=kernel, **given.arguments))
            results = getattr(NativeKernels(COMPILED), kernel)(*args, **kwargs)
            is_struck = self._is_struck(call)
            return tree_map_only(torch.Tensor, self._spoil, results) if is_struck else results

        return run


def checked(planted, device=CPU):
    return CheckedKernels(planted, COMPILED.cuda_sweep_route, device)


@pytest.fixture
def plant(card, monkeypatch):
    """Puts these kernels on the pretended card, which otherwise has no checks to count."""

    monkeypatch.setattr(native, "cuda_backend", lambda index: COMPILED)
    monkeypatch.setattr(backend, "_cuda_kernels", CUDA_KERNELS)

    def install(planted):
        def build(self, _, *rest):
            BUILD(self, planted, *rest)

        monkeypatch.setattr(CheckedKernels, "__init__", build)
        return planted

    return install


@pytest.fixture
def plant_under_the_ops(monkeypatch):
    """On the CPU, as the pretended card does not reach inside a registered op."""
    backend.kernels.cache_clear()
    yield lambda planted: monkeypatch.setattr(backend, "_choose", lambda device: checked(planted))
    backend.kernels.cache_clear()


def is_on_tensor_cores(call):
    if call.kernel != "sweep":
        return False
    route = COMPILED.cuda_sweep_route(
        DTYPE_CODES[call.x.dtype], *call.x.shape, call.weight.shape[1]
    )
    return route[0] == "tensor cores"


@pytest.mark.parametrize("compiled", native.cpu_backends(), ids=lambda compiled: compiled.name)
def test_right_kernels_pass_every_check(compiled):
    assert set(checked(NativeKernels(compiled)).faults().values()) == {None}


@needs_gpu
@pytest.mark.gpu
def test_the_gpus_own_kernels_pass_every_check():
    assert set(backend.faults(CARD).values()) == {None}


def test_small_inputs_reach_every_sweep_that_any_call_can():
    router, reached = COMPILED.cuda_sweep_route, set()
    sweeps = {(v.dtype, v.route): v for v in all_variants(router) if v.route}.values()
    for variant, is_awkward in itertools.product(sweeps, (False, True)):
        given, code = (
            Sample(variant, router, CPU, is_awkward).arguments(),
            DTYPE_CODES[variant.dtype],
        )
        assert router(code, len(given["x"]), *given["weight"].shape) == variant.route
        reached.add((code, variant.route))
    sizes = DTYPE_CODES.values(), (0, 100, 10**7), (1, 700, 1340, 50_000), range(1, 200)
    assert reached == {
        (size[0], router(*size)) for size in itertools.product(*sizes) if router(*size)
    }


@each_op
@pytest.mark.parametrize("kernel", KERNELS)
def test_ops_stay_right_with_any_kernel_wrong(kernel, op, plant_under_the_ops):
    plant_under_the_ops(planted := Planted(lambda call: call.kernel == kernel))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for dtype, tolerance in (torch.float64, 1e-12), (torch.float32, 1e-5):
            check_against_paper(op, op.inputs(dtype=dtype), tolerance)
    is_used = any(call.kernel == kernel for call in planted.calls)
    assert [f"({kernel}" in str(warning.message) for warning in caught] == [True] * is_used


def refuse_to_launch(_):
    raise RuntimeError("absorbing: too many resources requested for launch")


def with_a_last_nan(result):
    result.view(-1)[-1] = torch.nan
    return result


def in_eleven_bits(result):
    return (result.float().view(torch.int32) & -(2**13)).view(torch.float32).to(result.dtype)


@pytest.mark.parametrize(
    ("is_struck", "spoil", "report"),
    [
        (lambda call: True, with_a_last_nan, "off by nan"),
        (lambda call: True, in_eleven_bits, "off by .*e-04"),
        (lambda call: True, refuse_to_launch, "too many resources"),
        (lambda call: call.x.stride(1) != 1, torch.neg, "awkward"),
        (lambda call: call.x.shape[1] % 4 == 0, torch.neg, "tidy"),
    ],
)
def test_a_fit_survives_a_wrong_sweep_with_one_warning(is_struck, spoil, report, plant, curved):
    plant(Planted(is_struck, spoil))
    with pytest.warns(RuntimeWarning, match=f"cuda:0.*sweep.*{report}.*odin-fast info") as caught:
        z = LinearODIN(3, device="cuda").fit_transform(curved)
    assert len(caught) == 1
    np.testing.assert_allclose(z, LinearODIN(3, device="cpu").fit_transform(curved), atol=2e-3)


def test_each_variant_is_checked_once_and_judged_on_its_own(plant, card):
    planted, kernels = plant(Planted(is_on_tensor_cores)), backend.kernels(CARD)
    weight, row = torch.randn(1024, 8).cuda(), torch.randn(1, 1024).cuda()
    few, many = row.expand(10, -1), row.expand(2**13, -1)
    kernels.sweep(few, None, weight, None)
    with pytest.warns(RuntimeWarning, match="tensor cores for up to 8 latents, float32, tied"):
        kernels.sweep(many, None, weight, None)
    assert max(len(call.x) for call in planted.calls) < 100
    planted.calls.clear()
    card.forget()
    for x in few, many:
        kernels.sweep(x, None, weight, None)
    assert ([len(call.x) for call in planted.calls], card.waits) == ([10], [])


def test_running_out_of_memory_is_no_verdict():
    def run_out(_):
        raise torch.OutOfMemoryError

    planted, z = Planted(lambda call: len(planted.calls) == 1, run_out), torch.ones(2, 3)
    kernels = checked(planted)
    with pytest.raises(torch.OutOfMemoryError):
        kernels.decode(z, z, None, False, z.dtype)
    kernels.decode(z, z, None, False, z.dtype)
    assert planted.calls[-1].z is z


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_capture_gets_the_twin_of_what_is_not_yet_checked(kernel, plant):
    planted, router = plant(Planted()), COMPILED.cuda_sweep_route
    variant = next(variant for variant in all_variants(router) if variant.kernel == kernel)
    given, run = (
        Sample(variant, router, CARD, True).arguments(),
        getattr(backend.kernels(CARD), kernel),
    )
    with (
        pytest.warns(RuntimeWarning, match="before you capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        by_twin = run(**given)
    assert planted.calls == []
    run(**given)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        by_kernel = run(**given)
    assert len(planted.calls) == 2 + 2  # the check's, and ours
    torch.testing.assert_close(by_kernel, by_twin, rtol=1e-4, atol=1e-3)


@contextlib.contextmanager
def short_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def under(context):
    def run(loss, weight):
        with context():
            return loss(weight)

    return run


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "how",
    [
        under(lambda: torch.autocast("cpu")),
        under(torch.inference_mode),
        under(lambda: torch.device("meta")),
        under(short_products),
        lambda loss, weight: torch.vmap(torch.func.grad(loss))(weight[None]),
        lambda loss, weight: torch.compile(loss, backend="eager", fullgraph=True)(weight),
    ],
    ids=["autocast", "inference", "default device", "short products", "func", "compile"],
)
def test_a_first_use_neither_minds_nor_changes_its_surroundings(how, plant_under_the_ops):
    plant_under_the_ops(planted := Planted())
    x, weight, state = torch.randn(9, 7), torch.randn(7, 2), torch.get_rng_state()
    first, second = (how(lambda w: linear_loss(x, w).loss, weight) for _ in range(2))
    assert sum(call.kernel == "sweep" for call in planted.calls) == 2 + 2  # the check's, and ours
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


def test_info_runs_every_check(plant, monkeypatch, capsys):
    monkeypatch.setattr(variants, "DTYPE_CODES", [torch.float64])  # to save time
    plant(Planted())
    count = len(set(all_variants(COMPILED.cuda_sweep_route)))
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert f"kernels: {count} of {count} variants agree" in printed
    assert "stepper: graphed, and agrees" in printed

    plant(Planted(lambda call: call.kernel == "errors"))
    monkeypatch.setattr(pretend_gpu.Graph, "replay", lambda graph: None)
    assert main(["info"]) == 1
    printed = capsys.readouterr().out
    assert f"kernels: {count - 1} of {count}" in printed
    assert f"  {Variant('errors', torch.float64)}: result 0 is off by 1.0e-03" in printed
    assert "stepper: eager, as" in printed
