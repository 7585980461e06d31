"""The CPU kernels outside Python: under the sanitizers, and on Arm."""

import platform
import shutil
from functools import partial

import pytest

from odin_fast.ops.backend import cpu_backend_names
from tests.native import tools
from tests.native.tools import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, case

pytestmark = pytest.mark.slow

# With this, rows of a few hundred channels are wide, and a run has 128 of them.
SMALL_CACHE = f"-DODIN_L2_BYTES={2**16}"
FLAGS = {
    "portable": [SMALL_CACHE],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"],
    # AVX-512's tiles and padding in whatever instructions there are, for machines without it.
    "avx512-geometry": ["-DODIN_VECTOR_BYTES=64", "-Wno-psabi"],
}
BUILDS = cpu_backend_names() + ["avx512-geometry"] * ("avx512" not in cpu_backend_names())
CASES = [
    case(FLOAT32, 0, 5, 3),
    case(FLOAT32, 1, 1, 1, plain=True),
    *(case(FLOAT32, 27 + k, 29 + k, k, plain=k % 2, awkward=k % 3 == 0) for k in range(1, 19)),
    case(FLOAT32, 131, 333, 5, awkward=True),  # three threads
    case(FLOAT32, 3100, 7, 3, plain=True),  # running sums are folded
    case(FLOAT32, 5, 4200, 2),  # several panels and patches across
    case(FLOAT32, 7, 33_001, 4),  # threads share the channels
    case(FLOAT32, 141, 915, 9),  # weak latents; in a small cache, two runs down several bands
    case(FLOAT32, 165, 35, 16, plain=True),  # weak latents, in whole strips
    case(FLOAT32, 3, 9, 64),
    case(FLOAT32, 3, 9, 70),
    case(FLOAT64, 150, 29, 13),
    case(FLOAT64, 3, 2100, 3, plain=True, awkward=True),
    case(BFLOAT16, 33, 64, 7, plain=True),
    case(FLOAT16, 30, 45, 3, awkward=True),
]
# dtype:rows:channels:hidden:latents:anchors
NETWORK_CASES = [
    f"{FLOAT32}:1:1:1:1:0",
    f"{FLOAT32}:151:33:49:5:2",  # three threads, and ragged tiles
    f"{FLOAT32}:27:801:7:17:0",  # dot products, in two panels
    f"{FLOAT64}:203:31:40:3:1",
    f"{FLOAT64}:9:131:133:9:0",
]
BACKEND = ["-fopenmp", "-DODIN_ISA=tested", tools.CSRC / "cpu/backend.cpp"]
# The harness itself is not under test, and its plain loops are slow unless optimised.
HARNESS = ["-O1", f"-I{tools.CSRC}", tools.HERE / "check_cpu.cpp"]
# The other builds show that a second run gives the same bits.
ONCE = "env", "CHECK_ONCE=1"
ARM_COMPILER = "aarch64-linux-gnu-g++"
CAN_RUN_ARM = shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    sanitizing = [*tools.COMPILER, *tools.ADDRESS_AND_UB]
    tools.succeed(*tools.COMPILER, "-c", *HARNESS, "-o", folder / "harness.o")

    def build(name):
        program, kernels = folder / name, folder / f"{name}.o"
        tools.succeed(*sanitizing, *FLAGS[name], "-c", *BACKEND, "-o", kernels)
        tools.succeed(*sanitizing, "-fopenmp", kernels, folder / "harness.o", "-o", program)
        return program

    def build_for_arm():
        compiler, kernels = [ARM_COMPILER, "-std=c++17"], folder / "arm.o"
        tools.succeed(*compiler, "-c", *BACKEND, "-o", kernels)
        tools.succeed(*compiler, "-fopenmp", *HARNESS, kernels, "-static", "-o", folder / "arm")
        return folder / "arm"

    def build_for_races():
        racing, kernels = [*tools.COMPILER, "-fsanitize=thread"], folder / "races.o"
        tools.succeed(*racing, SMALL_CACHE, "-c", *BACKEND, "-o", kernels)
        sources = folder / "harness.o", tools.HERE / "shim/openmp.cpp", kernels
        tools.succeed(*racing, *sources, "-pthread", "-o", folder / "races")
        return folder / "races"

    jobs = {name: partial(build, name) for name in BUILDS} | {"races": build_for_races}
    return tools.in_parallel(jobs | ({"arm": build_for_arm} if CAN_RUN_ARM else {}))


def assert_all_pass(*command, choose=list):
    tools.assert_cases_pass(command, choose(CASES))
    tools.assert_cases_pass([*command, "networks"], choose(NETWORK_CASES))


@pytest.mark.parametrize("name", BUILDS)
def test_under_address_and_undefined_behaviour_sanitizers(name, programs):
    assert_all_pass(programs[name].result())


@pytest.mark.skipif(platform.system() != "Linux", reason="the shim needs POSIX barriers")
def test_under_thread_sanitizer(programs):
    command = *ONCE, *tools.WATCHING_RACES, programs["races"].result()
    assert_all_pass(*command, choose=tools.for_races)
    unsynchronised = tools.run("env", "NO_BARRIERS=1", *command, "networks", *NETWORK_CASES)
    assert "ThreadSanitizer: data race" in unsynchronised.stderr


@pytest.mark.skipif(not CAN_RUN_ARM, reason="needs g++-aarch64-linux-gnu and qemu-user")
def test_the_portable_build_on_arm(programs):
    assert_all_pass(*ONCE, "qemu-aarch64", programs["arm"].result())


@pytest.mark.skipif(platform.system() != "Linux", reason="reads ELF symbols")
def test_builds_share_no_code_that_the_linker_could_swap(programs):
    kernels = programs["portable"].result().with_suffix(".o")
    symbols = tools.succeed("nm", "-C", "--defined-only", "--extern-only", kernels).stdout
    functions = [line for line in symbols.splitlines() if line.split()[1] in "TW"]
    # This one returns a constant, and only an unoptimised build emits it.
    assert [line for line in functions if "std::integral_constant" not in line] == []
    assert "odin::tested::kBackend" in symbols
