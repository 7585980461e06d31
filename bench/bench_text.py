"""Reading text, beside pandas, which is told how it is laid out."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench.conftest import Race
from bench.measure import extra_megabytes
from odin_fast import read


def bench_reading_wide_text(race: Race, tmp_path: Path) -> None:
    width, files = race.size(50_000, 500), []
    for channels in (width, width // 10):
        values = np.random.default_rng(0).random((20, channels)).round(5)
        frame = pd.DataFrame(values, [f"s{i}" for i in range(20)], np.linspace(400, 900, channels))
        files.append(tmp_path / f"{channels}.csv")
        frame.to_csv(files[-1], index_label="id")
        np.testing.assert_array_equal(read(files[-1]).values, values)
    rivals = {
        "itself at a tenth of the channels": {"": partial(read, files[1])},
        "`pandas.read_csv`": {"": partial(pd.read_csv, files[0], index_col=0)},
    }
    race.run(f"`read`, a CSV of 20 x {width:,}", partial(read, files[0]), rivals, rounds=5)


@pytest.mark.parametrize("labels", ["names", "positions"])
def bench_reading_a_long_table(race: Race, tmp_path: Path, labels: str) -> None:
    values = np.random.default_rng(0).normal(500, 30, (race.size(600, 20), 1000)).round(4)
    spectrum, channel = np.indices(values.shape).reshape(2, -1)
    known = {
        "names": {"sample": np.char.add("s", spectrum.astype(str))},
        "positions": {"x": spectrum % 30 * 1.5, "y": spectrum // 30 * 1.5},
    }[labels]
    points = {"wavelength": (100 + 3.1 * channel).round(2), "counts": values.ravel()}
    pd.DataFrame(known | points).to_csv(path := tmp_path / "long.csv", index=False)
    ours, megabytes = partial(read, path), path.stat().st_size / 1e6
    np.testing.assert_array_equal(ours().values, values)

    def pivot() -> pd.DataFrame:
        return pd.read_csv(path).pivot(index=list(known), columns="wavelength", values="counts")

    work = f"`read`, a long table with {labels}, {megabytes:.0f} MB"
    race.run(work, ours, {"`pandas.read_csv` and `pivot`": {"": pivot}}, rounds=5, is_long=True)
    start = time.process_time()
    peak = extra_megabytes(ours, race.device)
    rate = megabytes / (time.process_time() - start)
    race.note(f"{rate:.1f} MB a second of CPU time, in {peak / megabytes:.1f} times its size")
