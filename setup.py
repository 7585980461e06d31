"""Builds the native module with ninja. Without a usable compiler the package still installs."""

from __future__ import annotations

import itertools
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"
NOTES = "_build_notes.json"  # why a part is missing; the package quotes it in its warning

CXX = shlex.split(os.environ.get("CXX", "c++"))
CXX_FLAGS = [
    *("-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast", "-fno-math-errno"),
    *("-Wall", "-Werror=missing-field-initializers"),
]
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine() in ("x86_64", "AMD64"):
    # GCC's generic tuning would split every unaligned 256-bit access in two.
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mtune=haswell"]
    INSTRUCTION_SETS["avx512"] = ["-mfma", *(f"-mavx512{x}" for x in ("f", "vl", "bw", "dq"))]

NVCC_FLAGS = ["-std=c++17", "-O3", "--extended-lambda", "-Xcompiler=-fPIC,-fvisibility=hidden"]
NAMED_ARCHITECTURES = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",
}


class BuildError(Exception):
    """One line on why a part could not be built."""


def find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if nvcc is None:
        raise BuildError("nvcc was not found at build time")
    return nvcc


def architecture_flags() -> list[str]:
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or "8.0;9.0+PTX"
    for name, numbers in NAMED_ARCHITECTURES.items():
        wanted = wanted.replace(name, numbers)
    flags = []
    for entry in re.split(r"[;,\s]+", wanted.strip("; ")):
        match = re.fullmatch(r"(\d+)\.(\d[a-z]?)(\+PTX)?", entry)
        if match is None:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST has {entry!r}; write entries like 9.0+PTX")
        number = match[1] + match[2]
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
        if match[3]:
            flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    return flags


def openmp_flags() -> list[str]:
    """Apple's compiler has no OpenMP; the kernels then run on one thread."""
    probe = [*CXX, "-fopenmp", "-x", "c++", "-", "-o", os.devnull]
    result = subprocess.run(probe, input=b"int main() {}", capture_output=True, check=False)
    return [] if result.returncode else ["-fopenmp"]


def build_module(output: Path, folder: Path, *, cuda: bool) -> None:
    if shutil.which(CXX[0]) is None:
        raise BuildError(f"the C++ compiler {CXX[0]!r} was not found at build time")
    openmp = openmp_flags()
    cxx = [*CXX, *CXX_FLAGS, *openmp, *shlex.split(os.environ.get("CXXFLAGS", ""))]
    includes = ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]
    objects = {
        f"{name}.o": (CSRC / "cpu/backend.cpp", [*cxx, *flags, f"-DODIN_ISA={name}"])
        for name, flags in INSTRUCTION_SETS.items()
    }
    objects["bindings.o"] = (CSRC / "bindings.cpp", cxx + includes + ["-DODIN_WITH_CUDA"] * cuda)
    link = [*CXX, "-shared", *openmp]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]
    if cuda:
        # The last word that is no flag: nvcc cannot go through a launcher such as ccache.
        compiler = [*itertools.takewhile(lambda word: not word.startswith("-"), CXX)][-1]
        nvcc = [find_nvcc(), "-ccbin", compiler, *architecture_flags()]
        objects["cuda.o"] = (CSRC / "cuda/backend.cu", [*nvcc, *NVCC_FLAGS])
        # nvcc links the CUDA runtime statically, so the module imports with no driver or toolkit.
        link = [*nvcc, "-shared", *(f"-Xcompiler={flag}" for flag in openmp)]

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "build.ninja").open("w") as file:
        writer = ninja.Writer(file)
        writer.rule("compile", "$tool -MD -MF $out.d -c $in -o $out", depfile="$out.d", deps="gcc")
        writer.rule("link", "$tool $in -o $out")
        for name, (source, tool) in reversed(objects.items()):  # the slowest first
            writer.build(name, "compile", str(source), variables={"tool": command_line(tool)})
        writer.build(str(output), "link", list(objects), variables={"tool": command_line(link)})
    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    result = subprocess.run([program, "-C", folder], capture_output=True, text=True, check=False)
    print(result.stdout, result.stderr)
    if result.returncode:
        cause = re.search(
            r"^.*\b(error|fatal) ?:.*$|^FAILED.*$(?![\s\S]*error)", result.stdout, re.M
        )
        raise BuildError(f"compiling failed: {cause[0] if cause else result.stderr.strip()}")


def command_line(words: list[str]) -> str:
    return ninja.escape(shlex.join(words))


class NinjaBuild(build_ext):
    def run(self) -> None:
        self.build_lib = str(Path(self.build_lib).resolve())
        output = Path(self.get_ext_fullpath("odin_fast._native")).resolve()
        output.parent.mkdir(parents=True, exist_ok=True)
        notes = {}
        for part in ("cuda", "cpu"):
            try:
                build_module(output, Path(self.build_temp), cuda=part == "cuda")
                break
            except BuildError as error:
                notes[part] = str(error)
                self.warn(f"no {part} kernels: {error}")
                output.unlink(missing_ok=True)
        output.with_name(NOTES).write_text(json.dumps(notes))


setup(
    ext_modules=[Extension("odin_fast._native", sources=[], optional=True)],
    cmdclass={"build_ext": NinjaBuild},
)
