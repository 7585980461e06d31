"""`odin-fast report` as a user runs it, beside `transform`, which only encodes the spectra."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from bench.conftest import Race
from odin_fast import ODIN
from odin_fast.data import simulate_nv
from tests.processes import PYTHON


def bench_report(race: Race, tmp_path: Path) -> None:
    data = simulate_nv(race.size(144_000, 1500))
    np.save(tmp_path / "x.npy", data.values)
    known = {name: getattr(data, name) for name in ("intensity", "temperature", "drift")}
    pd.DataFrame(known).to_csv(tmp_path / "known.csv", index=False)
    ODIN(5, epochs=3, random_state=0).fit(data.values).save(tmp_path / "model")

    def run(*words: str) -> str:
        command = *PYTHON, "-m", "odin_fast", words[0], "model", "x.npy", *words[1:]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def report() -> str:
        return run("report", "--meta", "known.csv", "-o", "page.html")

    assert "Latent 2 follows temperature" in report()
    rival = {"`odin-fast transform`": {"": lambda: run("transform", "-o", "scores.npy")}}
    work = f"`odin-fast report`, simulated NV, {len(data.values):,} x 1,340, k=5"
    race.run(work, report, rival, rounds=3, is_long=True)
