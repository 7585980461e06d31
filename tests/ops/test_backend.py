import sys
import types

import pytest
import torch

from odin_fast.ops import backend
from tests.ops.cases import OPS, check_against_paper


@pytest.fixture(autouse=True)
def _fresh_choice(monkeypatch):
    monkeypatch.delenv("ODIN_FAST_BACKEND", raising=False)
    backend.kernels.cache_clear()
    yield
    backend.kernels.cache_clear()


def test_the_fastest_instruction_set_is_active():
    expected = {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability())
    assert backend.describe(torch.device("cpu")) == (expected or "portable")


def test_without_the_extension_the_twins_run_after_one_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "odin_fast._native", None)
    with pytest.warns(RuntimeWarning, match="torch twins on cpu: the native module") as caught:
        [check_against_paper(op, op.inputs(), 1e-12) for op in OPS.values()]
    assert len(caught) == 1


def test_an_unknown_backend_lists_the_choices(monkeypatch):
    monkeypatch.setenv("ODIN_FAST_BACKEND", "mmx")
    with pytest.raises(ValueError, match="portable, torch"):
        backend.kernels(torch.device("cpu"))


def test_a_build_without_cuda_sends_gpu_tensors_to_the_twins(monkeypatch):
    monkeypatch.setitem(sys.modules, "odin_fast._native", types.ModuleType("cpu_only"))
    with pytest.warns(RuntimeWarning, match="on cuda:0: .*(without CUDA|nvcc)"):
        assert backend.kernels(torch.device("cuda:0")).name == "torch"


def test_an_unusable_device_sends_gpu_tensors_to_the_twins():
    if not hasattr(sys.modules["odin_fast._native"], "cuda_backend"):
        pytest.skip("built without CUDA")
    with pytest.warns(RuntimeWarning, match="the CUDA kernels cannot run: .+"):
        assert backend.kernels(torch.device("cuda:99")).name == "torch"
