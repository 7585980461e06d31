import gc

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from odin_fast.ops import backend
from tests import pretend_gpu

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = pytest.param("cuda", marks=[needs_gpu, pytest.mark.gpu])


def pytest_collection_modifyitems(items):
    """The files with slow tests go first, so that neither worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_collection_finish():
    """Spares the garbage collector its walks through everything that has been imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["cpu", ON_GPU])
def device(request):
    """Each device, with the kernels that a user would get."""
    return torch.empty(0, device=request.param).device


@pytest.fixture(params=[*backend.cpu_backend_names(), "torch", ON_GPU])
def each_backend(request, monkeypatch):
    """Selects every backend this machine has in turn, and returns the device to use with it."""
    on_gpu = request.param == "cuda"
    monkeypatch.setenv("ODIN_FAST_BACKEND", "" if on_gpu else request.param)
    backend.kernels.cache_clear()
    device = torch.empty(0, device="cuda" if on_gpu else "cpu").device
    assert backend.kernels(device).name == request.param
    yield device
    backend.kernels.cache_clear()


@pytest.fixture(params=backend.cpu_backend_names())
def instruction_set(request, monkeypatch):
    """Selects each of the native CPU backends in turn."""
    monkeypatch.setenv("ODIN_FAST_BACKEND", request.param)
    backend.kernels.cache_clear()
    yield
    backend.kernels.cache_clear()


@pytest.fixture
def card(monkeypatch):
    """A pretended GPU, which counts what is asked of it."""
    if torch.cuda.is_available():
        pytest.skip("it would get in the way of the real one")
    with pretend_gpu.installed(monkeypatch) as card:
        yield card


@pytest.fixture(params=["pretended", ON_GPU])
def gpu(request):
    """Makes "cuda" usable: by pretending, and where there is a GPU, really."""
    if request.param == "pretended":
        request.getfixturevalue("card")


@pytest.fixture(scope="session")
def indian_pines():
    """Real AVIRIS spectra, 21,025 x 200 counts (Baumgardner, Biehl and Landgrebe 2015)."""
    from tensorly.datasets import load_indian_pines

    return load_indian_pines().tensor.reshape(-1, 200).astype("float32")


@pytest.fixture(scope="session")
def curved():
    """Simulated spectra in which a peak moves and grows: two factors, many linear components."""
    random = np.random.default_rng(0)
    place, height = random.uniform(-0.6, 0.6, (1500, 1)), random.uniform(0.9, 1.1, (1500, 1))
    peaks = height * np.exp(-((np.linspace(-2, 2, 36) - place) ** 2))
    return (100 + 50 * peaks + 0.1 * random.standard_normal(peaks.shape)).astype(np.float32)
