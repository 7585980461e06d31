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
    pytest.mark.skipif(sys.platform != "linux", reason="the shim needs ucontext"),
]

# The shim's card holds six blocks, so 25 rows make the sweep loop, 100 wrap its ring, and 193
# make the decoding tiles loop.
CASES = [
    case(FLOAT32, 0, 5, 3),
    case(FLOAT32, 1, 1, 1, plain=True),
    case(FLOAT32, 101, 260, 5, plain=True),
    case(FLOAT32, 197, 7, 2, awkward=True),
    case(FLOAT32, 27, 31, 8, awkward=True),
    case(FLOAT32, 26, 12, 16),
    case(FLOAT32, 3, 8, 66),  # several chunks of latents, and too many for a sweep
    case(FLOAT32, 5, 1340, 1),
    case(FLOAT64, 33, 66, 6),
    case(FLOAT64, 6, 5, 9, plain=True, awkward=True),
    case(BFLOAT16, 33, 20, 4),
    case(FLOAT16, 9, 13, 3, awkward=True),
    # On tensor cores
    case(FLOAT32, 0, 5, 17),
    case(FLOAT32, 201, 6, 6, awkward=True),  # the blocks loop
    case(FLOAT32, 5, 260, 9),  # several strips, and the channels in shares
    case(BFLOAT16, 7, 9, 17, plain=True),
    case(FLOAT32, 18, 8, 33),
]
# bench/gpu.sh runs these under compute-sanitizer. A real card needs more rows to loop.
ON_A_CARD = [
    *CASES,
    case(FLOAT32, 4500, 1340, 2, plain=True),
    case(FLOAT32, 3, 2052, 9),
    case(FLOAT32, 4200, 2049, 2, plain=True),
]
FLOAT32_ONLY = "backend.cu", r"function<\w+>", "function<float>"
TENSOR_CORES_SOONER = "backend.cu", "kFewElements = 1 << 23", "kFewElements = 1000"
SHIM = f"-I{tools.HERE / 'shim'}"
# Each fault is planted in the very program that must pass, and lies idle unless FAULTY is set.
OVERRUN = "primitives.cuh", r"i < count\) to\[", "i < count + shim::is_faulty) to["
LOST_BARRIER = (
    "one_read_sweep.cuh",
    r"__syncthreads\(\);\s+add_to_gram",
    r"if (!shim::is_faulty) \g<0>",
)
NO_CORRECTIONS = [
    ("tensor/sweep.cuh", condition, r"!shim::is_faulty && \g<0>")
    for condition in (r"args.tied && args.subtract\) restore", r"args.subtract && l < k")
]
FAULTY = "env", "FAULTY=1"
BUILDS = {
    "memory": (tools.ADDRESS_AND_UB, [TENSOR_CORES_SOONER, OVERRUN]),
    "races": (["-fsanitize=thread"], [FLOAT32_ONLY, TENSOR_CORES_SOONER, LOST_BARRIER]),
}


def edited_source(folder, edits):
    source = shutil.copytree(tools.CSRC, folder / "csrc")
    for name, pattern, replacement in edits:
        file = source / "cuda" / name
        edited, count = re.subn(pattern, replacement, file.read_text())
        assert count, f"{pattern} is no longer in {name}"
        file.write_text(edited)
    return source


def build(folder, harness, flags, edits):
    source = edited_source(folder, edits)
    sources = [harness, "-x", "c++", source / "cuda/backend.cu"]
    tools.succeed(
        *tools.COMPILER, *flags, f"-I{source}", SHIM, *sources, "-pthread", "-o", folder / "check"
    )
    return [*tools.WATCHING_RACES, folder / "check"]


def build_small_residual(folder):
    headers = f"-I{edited_source(folder, NO_CORRECTIONS)}", SHIM
    source = "-x", "c++", tools.HERE / "small_residual.cu"
    tools.succeed(*tools.COMPILER, *headers, *source, "-pthread", "-o", folder / "measure")
    return folder / "measure"


def compile_for_h100(folder):
    flags = ["-std=c++17", "-O3", "--extended-lambda", "-arch=sm_90", "-Xptxas=-v", "-cubin"]
    source = edited_source(folder, [FLOAT32_ONLY]) / "cuda/backend.cu"
    return tools.succeed("nvcc", *flags, source, "-o", folder / "out").stderr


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
    jobs["residual"] = partial(build_small_residual, tmp_path_factory.mktemp("residual"))
    if shutil.which("nvcc"):
        jobs = {"nvcc": partial(compile_for_h100, tmp_path_factory.mktemp("nvcc")), **jobs}
    return tools.in_parallel(jobs)


def test_under_address_and_undefined_behaviour_sanitizers(built):
    tools.assert_cases_pass(built["memory"].result(), CASES)


def test_under_thread_sanitizer(built):
    # The order of the blocks makes no difference to a race within one.
    command = "env", "CHECK_ONCE=1", *built["races"].result()
    tools.assert_cases_pass(command, tools.for_races(CASES))


@pytest.mark.parametrize(
    ("name", "report"),
    [("memory", "heap-buffer-overflow"), ("races", "ThreadSanitizer: data race")],
)
def test_the_harness_catches_a_planted_fault(name, report, built):
    result = tools.run(*FAULTY, *built[name].result(), case(FLOAT32, 27, 131, 3, awkward=True))
    assert result.returncode != 0
    assert report in result.stderr


def test_a_card_before_8_0_is_asked_for_nothing_that_it_lacks(built):
    cases = [case(FLOAT32, 9, 13, 3), case(FLOAT32, 3, 8, 17), case(FLOAT64, 3, 5, 2)]
    tools.assert_cases_pass(["env", "TURING=1", *built["memory"].result()], cases)


def small_residual_errors(*command):
    """For each sweep and source of Z, the errors in |R|^2, Z'R and, if Z is given, R W."""
    lines = map(str.split, tools.succeed(*command).stdout.splitlines())
    return {(sweep, z): [*map(float, errors)] for sweep, z, *errors in lines}


@pytest.mark.parametrize("arguments", [(512, 32, 8, 1, 1), (128, 32, 16, 0.5, 4)], ids=str)
def test_tensor_cores_keep_a_small_residual_as_well_as_plain_float32(arguments, built):
    errors = small_residual_errors(built["residual"].result(), *arguments)
    for z in ("tied", "given"):
        (squares, *ours), (_, *plain) = errors["tensor", z], errors["one-read", z]
        assert squares < 5e-5
        assert all(a < 1.5 * b < 3e-3 for a, b in zip(ours, plain, strict=True))


def test_uncorrected_tensor_cores_would_lose_it(built):
    errors = small_residual_errors(*FAULTY, built["residual"].result(), 512, 32, 8, 1, 1)
    for z in ("tied", "given"):
        assert errors["tensor", z][1] > 3 * errors["one-read", z][1]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_no_float32_kernel_spills_below_33_latents(built):
    report = built["nvcc"].result()
    frames = re.findall(
        r"properties for \S*?\d([a-z_]+)_kernelI(f|Li\d+E)\S*\s+(\d+) bytes", report
    )
    names = {"sweep", "decode", "decode_backward", "project", "absorb"}
    assert {kernel for kernel, _, _ in frames} == names
    assert {stack for _, variant, stack in frames if variant != "Li64E"} == {"0"}
