"""The CUDA kernels without a GPU: compiled by nvcc, and executed through the host shim."""

import re
import shutil
import sys
from functools import partial

import pytest

from tests.native import tools
from tests.native.tools import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, case

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the shim needs POSIX barriers"),
]

# The shim's card holds six blocks, so 25 rows make the sweep loop, 100 wrap its ring, and 193
# make the decoding tiles loop.
CASES = [
    case(FLOAT32, 0, 5, 3),
    case(FLOAT32, 1, 1, 1, plain=True),
    case(FLOAT32, 101, 260, 5, plain=True),
    case(FLOAT32, 197, 7, 2, awkward=True),
    case(FLOAT32, 27, 131, 8, awkward=True),
    case(FLOAT32, 26, 12, 16),
    case(FLOAT32, 3, 8, 18),  # two chunks of latents, and too many for the sweep
    case(FLOAT32, 5, 1340, 1),
    case(FLOAT64, 33, 66, 6),
    case(FLOAT64, 6, 5, 9, plain=True, awkward=True),
    case(BFLOAT16, 33, 20, 4),
    case(FLOAT16, 9, 13, 3, awkward=True),
]
# bench/gpu.sh runs these under compute-sanitizer. A real card needs more rows to loop.
ON_A_CARD = [*CASES, case(FLOAT32, 4500, 1340, 2, plain=True)]
# Races do not depend on the data type, and a float32 build takes a quarter of the time.
FLOAT32_CASES = [each for each in CASES if each.startswith(f"{FLOAT32}:")]
FLOAT32_ONLY = "backend.cu", r"function<\w+>", "function<float>"
SHIM = f"-I{tools.HERE / 'shim'}"
RACES = ["-fsanitize=thread"]
BUILDS = {
    "memory": (tools.ADDRESS_AND_UB, []),
    "races": (RACES, [FLOAT32_ONLY]),
    "planted-overrun": (
        ["-fsanitize=address"],
        [FLOAT32_ONLY, ("primitives.cuh", r"i < count\) to\[", "i <= count) to[")],
    ),
    "removed-barrier": (
        RACES,
        [FLOAT32_ONLY, ("sweep.cuh", r"__syncthreads\(\);(\s+add_to_gram)", r"\1")],
    ),
}


def build(folder, harness, flags, edits):
    source = shutil.copytree(tools.CSRC, folder / "csrc")
    for name, pattern, replacement in edits:
        file = source / "cuda" / name
        edited, count = re.subn(pattern, replacement, file.read_text())
        assert count, f"{pattern} is no longer in {name}"
        file.write_text(edited)
    sources = [harness, "-x", "c++", source / "cuda/backend.cu"]
    tools.succeed(
        *tools.COMPILER, *flags, f"-I{source}", SHIM, *sources, "-pthread", "-o", folder / "check"
    )
    return [*tools.WATCHING_RACES, folder / "check"]


def compile_for_h100(folder):
    flags = ["-std=c++17", "-O3", "--extended-lambda", "-arch=sm_90", "-Xptxas=-v", "-cubin"]
    return tools.succeed(
        "nvcc", *flags, tools.CSRC / "cuda/backend.cu", "-o", folder / "out"
    ).stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    harness, source = (
        tmp_path_factory.mktemp("harness") / "harness.o",
        tools.HERE / "check_cuda.cpp",
    )
    tools.succeed(*tools.COMPILER, "-O1", f"-I{tools.CSRC}", SHIM, "-c", source, "-o", harness)
    jobs = {
        name: partial(build, tmp_path_factory.mktemp(name), harness, *how)
        for name, how in BUILDS.items()
    }
    if shutil.which("nvcc"):
        jobs = {"nvcc": partial(compile_for_h100, tmp_path_factory.mktemp("nvcc")), **jobs}
    return tools.in_parallel(jobs)


def test_under_address_and_undefined_behaviour_sanitizers(built):
    tools.assert_cases_pass(built["memory"].result(), CASES)


def test_under_thread_sanitizer(built):
    # The order of the blocks makes no difference to a race within one.
    tools.assert_cases_pass(["env", "CHECK_ONCE=1", *built["races"].result()], FLOAT32_CASES)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("planted-overrun", "heap-buffer-overflow"),
        ("removed-barrier", "ThreadSanitizer: data race"),
    ],
)
def test_the_harness_catches_a_planted_fault(fault, report, built):
    result = tools.run(*built[fault].result(), case(FLOAT32, 27, 131, 3, awkward=True))
    assert result.returncode != 0
    assert report in result.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_no_float32_kernel_spills(built):
    pattern = r"properties for \S*?(sweep|decode|decode_backward)_kernelIf\S*\s+(\d+) bytes stack"
    frames = re.findall(pattern, built["nvcc"].result())
    assert {kernel for kernel, _ in frames} == {"sweep", "decode", "decode_backward"}
    assert {stack for _, stack in frames} == {"0"}
