"""Builds and runs the C++ harness."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
COMPILER = ["g++", "-std=c++17"]
ADDRESS_AND_UB = [
    "-fsanitize=address,undefined",
    # These two make it compile sooner. Undefined behaviour traps, and AddressSanitizer says where.
    "-fsanitize-undefined-trap-on-error",
    "--param=asan-instrumentation-with-call-threshold=0",
]
# ThreadSanitizer cannot always map its shadow memory beside randomised addresses.
WATCHING_RACES = ["setarch", "-R", "env", "TSAN_OPTIONS=halt_on_error=1"]
FLOAT32, FLOAT64, BFLOAT16, FLOAT16 = range(4)


def case(dtype, rows, channels, latents, *, plain=False, awkward=False):
    return f"{dtype}:{rows}:{channels}:{latents}:{plain:d}:{awkward:d}"


def for_races(cases):
    """Races do not depend on the data type."""
    return [each for each in cases if each.startswith(f"{FLOAT32}:")]


def run(*command, timeout=600):
    words = ["env", "ASAN_OPTIONS=handle_sigill=1", *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, timeout=timeout, check=False)


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result


def assert_cases_pass(command, cases):
    assert f"{len(cases)} cases, 0 failures" in succeed(*command, *cases).stdout


def in_parallel(jobs):
    """Runs a dict of functions, two at a time, and returns a dict of their futures."""
    with ThreadPoolExecutor(2) as pool:
        return {name: pool.submit(job) for name, job in jobs.items()}
