"""Runs the benchmarks, and writes a table and a plot for each suite."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from bench import report
from odin_fast.ops import backend

HERE = Path(__file__).parent
SUITES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))


def run_suite(suite: str, options: argparse.Namespace) -> None:
    stem = options.out / f"{suite}-{options.device}"
    command = [
        *(sys.executable, "-m", "pytest", HERE / f"bench_{suite}.py", "-q", "-k", options.only),
        *("-o", "python_functions=bench_*", "--benchmark-quiet", f"--benchmark-json={stem}.json"),
        *(
            f"--device={options.device}",
            f"--threads={options.threads}",
            *["--quick"] * options.quick,
            *[f"--soil={options.soil}"] * bool(options.soil),
        ),
    ]
    # Settings meant for old OpenBLAS builds would slow the NumPy-based rivals.
    unwanted = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    subprocess.run(command, check=True, env=environment)
    measured = json.loads(Path(f"{stem}.json").read_text())
    results = [benchmark["extra_info"] for benchmark in measured["benchmarks"]]
    device = torch.device(options.device)
    machine = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{measured['machine_info']['cpu']['brand_raw']}, {options.threads} threads"
    )
    title = f"{machine}, {backend.describe(device)} kernels, torch {torch.__version__}."
    text = title + " Quick sizes: a rehearsal, not a result." * options.quick
    text += "\n\n" + report.table(results)
    Path(f"{stem}.md").write_text(text)
    report.plot(results, Path(f"{stem}.png"))
    print(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--only", default="", help="a pytest -k expression")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that all runs")
    parser.add_argument("--soil", type=Path, help="an .npz file whose x is the soil_nir set")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for suite in options.suites or SUITES:
        run_suite(suite, options)


if __name__ == "__main__":
    main()
