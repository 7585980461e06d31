"""The layering, the imports, and installing outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.processes import ROOT

PACKAGE = ROOT / "odin_fast"
ORDER = [
    "errors",
    "ops",
    "functional",
    "rows",
    "io",
    "data",
    "preprocessing",
    "nn",
    "linear",
    "model",
    "training",
    "fitting",
    "estimators",
    "analysis",
    "commands",
    "cli",
    "__main__",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_part_imports_only_from_those_above_it():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports_of(path):
            top, inner, *_ = [*name.split("."), ""]
            assert top != "geoopt" or part == "linear", path
            if top == "odin_fast" and inner in ORDER:
                assert ORDER.index(inner) <= ORDER.index(part), f"{path} imports {name}"


def test_the_analysis_and_the_commands_touch_no_private_member():
    for path in (*PACKAGE.glob("analysis/*.py"), *PACKAGE.glob("commands/*.py")):
        text = re.sub(r"\bself\.", "", path.read_text())
        assert re.findall(r"""[.'"](?!_replace|_asdict|_fields)_[a-z]\w*""", text) == [], path


def run(*command, cwd, **environment):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_ops_and_layers_need_only_torch():
    loaded = run(
        sys.executable,
        "-c",
        "import sys, odin_fast.functional, odin_fast.nn; print(*sys.modules)",
        cwd=ROOT,
    )
    assert not {"sklearn", "pandas", "matplotlib", "geoopt", "h5py"} & set(loaded.split())


USE = """
import pathlib, torch, odin_fast.cli, odin_fast.functional as ops
print(odin_fast.__file__)
odin_fast.cli.main(["info"])
print("template", any(pathlib.Path(odin_fast.__file__).parent.glob("analysis/templates/*.html")))
print("loss", [ops.linear_loss(torch.ones(2, 3), torch.eye(3, 2)).loss.item() for _ in range(2)])
"""
QUICK_BUILD = {"CXXFLAGS": "-O0", "CUDA_HOME": os.devnull}


@pytest.fixture
def checkout(tmp_path):
    for name in ("odin_fast", "csrc"):
        shutil.copytree(
            ROOT / name,
            tmp_path / "checkout" / name,
            ignore=shutil.ignore_patterns("*.so", "*.json", "*.pyc"),
        )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    return tmp_path / "checkout"


def install_and_use(requirement, folder, **environment):
    target = folder / "installed"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        target,
        requirement,
        cwd=folder,
        **environment,
    )
    # -S skips the hook that points at the checkout, but the dependencies are still found.
    paths = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    output = run(sys.executable, "-S", "-c", USE, cwd=folder, PYTHONPATH=paths)
    assert str(target) in output
    assert "template True" in output
    assert "loss [10.0, 10.0]" in output
    return output


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist(checkout, tmp_path):
    # The next test builds in isolation, as pip does.
    build = sys.executable, "-m", "build", "--no-isolation"
    run(*build, "--outdir", tmp_path, cwd=checkout, **QUICK_BUILD)
    output = install_and_use(next(tmp_path.glob("*.whl")), tmp_path)
    assert re.search("cpu backend: (avx512|avx2|portable)", output)


@pytest.mark.slow
def test_from_git_with_no_compiler(checkout, tmp_path):
    identity = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    )
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *command, cwd=checkout)
    output = install_and_use(f"git+{checkout.as_uri()}", tmp_path, CXX="no-such-compiler")
    assert "cpu backend: torch (the C++ compiler 'no-such-compiler' was not found" in output
    assert output.count("RuntimeWarning") == 1
