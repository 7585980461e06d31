"""Fitting from files, and in two processes. It writes 9.5 GB of simulated spectra to disk."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest

from bench.conftest import Race
from bench.measure import Timed
from odin_fast.data import simulate_nv
from tests.processes import PYTHON, TWO_RANKS


@pytest.fixture(scope="module")
def folder(
    tmp_path_factory: pytest.TempPathFactory, request: pytest.FixtureRequest
) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("spectra")
    x = simulate_nv(1500 if request.config.option.quick else 144_000).values
    np.save(folder / "x.npy", x)
    np.save(folder / "sixth.npy", x[::6])
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = x
    large = np.lib.format.open_memmap(folder / "ten.npy", "w+", x.dtype, (10 * len(x), x.shape[1]))
    large.reshape(10, *x.shape)[:] = x
    large.flush()
    os.sync()
    del x, large
    yield folder
    shutil.rmtree(folder)


@dataclass
class Job:
    path: Path
    model: str
    where: str = "disk"
    ranks: int = 1
    threads: int = 2
    result: dict[str, Any] = field(default_factory=dict)

    def __call__(self) -> Timed:
        launcher = TWO_RANKS if self.ranks > 1 else PYTHON
        command = [
            *launcher,
            "-m",
            "bench.fit_once",
            self.path,
            self.model,
            self.where,
        ]
        environment = os.environ | {
            "OMP_NUM_THREADS": str(self.threads),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        self.result = json.loads(output.splitlines()[-1])
        return Timed(self.result["seconds"])


def rounds_for(model: str) -> int:
    return 1 if "NV network" in model else 3


@pytest.mark.parametrize("model", ["LinearODIN and transform", "ODIN"])
def bench_ten_times_the_rows(race: Race, folder: Path, model: str) -> None:
    small, large = Job(folder / "x.npy", model), Job(folder / "ten.npy", model)
    rival = {"itself at ten times the rows": {"": large}}
    race.run(f"{model}, memory map", small, rival, rounds=rounds_for(model), is_long=True)
    np.testing.assert_allclose(
        large.result["check"], small.result["check"], rtol=0.3 if model == "ODIN" else 1e-3
    )
    race.note(f"{large.result['megabytes']:.0f} MB of anonymous memory at ten times the rows")


@pytest.mark.parametrize("model", ["LinearODIN", "ODIN, one epoch on all channels"])
def bench_from_a_file(race: Race, folder: Path, model: str) -> None:
    mapped, loaded, hdf5 = (
        Job(folder / "x.npy", model),
        Job(folder / "x.npy", model, "memory"),
        Job(folder / "x.h5", model),
    )
    rivals = {"in memory": {"": loaded}, "HDF5": {"": hdf5}}
    race.run(f"{model}, warm memory map", mapped, rivals, rounds=rounds_for(model), is_long=True)
    assert mapped.result["check"] == loaded.result["check"] == hdf5.result["check"]
    race.note(f"{mapped.result['megabytes']:.0f} MB of anonymous memory")


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("LinearODIN", "ten.npy"),
        ("ODIN", "x.npy"),
        ("ODIN", "sixth.npy"),
        ("ODIN, exact prefixes, one epoch", "x.npy"),
        ("ODIN, NV network, batch 1,920", "sixth.npy"),
    ],
)
def bench_two_ranks(race: Race, folder: Path, model: str, file: str) -> None:
    one, two = (Job(folder / file, model, ranks=ranks, threads=1) for ranks in (1, 2))
    work = f"{model}, {len(np.load(folder / file, 'r')):,} rows, 2 single-threaded ranks"
    race.run(work, two, {"1 rank": {"": one}}, rounds=rounds_for(model), is_long=True)
    np.testing.assert_allclose(
        two.result["check"], one.result["check"], rtol=1e-6 if "Linear" in model else 0.3
    )
