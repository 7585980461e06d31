"""`ODINRegressor.transfer` with ten standards, beside a whole new calibration, on fresh samples."""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.labelled import Array, error
from odin_fast import ODINRegressor

_STANDARDS, _DRAWS = 10, 3


def on_another_axis(spectra: pd.DataFrame) -> pd.DataFrame:
    """As an instrument would give them whose channels are fewer, and lie elsewhere."""
    axis = spectra.columns.to_numpy()
    other = np.linspace(axis[0] + 0.7 * (axis[1] - axis[0]), axis[-2], round(0.6 * len(axis)))
    return pd.DataFrame([np.interp(other, axis, row) for row in spectra.to_numpy()], columns=other)


def trials(instruments: list[pd.DataFrame], y: Array, seed: int) -> Iterator[dict[str, Any]]:
    order = np.random.default_rng(seed).permutation(len(y))
    few, train, fresh = order[:_STANDARDS], np.sort(order[len(y) // 3 :]), order[: len(y) // 3]
    # The standards are new to the old model, and the fresh samples to every model.
    fresh = fresh[_STANDARDS:]
    models = [ODINRegressor().fit(x.iloc[train], y[train]) for x in instruments]
    for (old, before), (new, after) in itertools.permutations(enumerate(instruments), 2):
        whole = models[new].predict_interval(after.iloc[fresh])
        ways = {
            "Pairs": (after, {"original": before.iloc[few]}),
            "Labels": (after, {"y": y[few]}),
            "Both": (after, {"original": before.iloc[few], "y": y[few]}),
            "Pairs, on another axis": (on_another_axis(after), {"original": before.iloc[few]}),
        }
        for way, (x, given) in ways.items():
            result = models[old].transfer(x.iloc[few], **given).predict_interval(x.iloc[fresh])
            for j, true in enumerate(y[fresh].T):
                yield {
                    "way": way,
                    "onto": new,
                    "ratio": error(result.values[:, j], true) / error(whole.values[:, j], true),
                    "coverage": np.mean((result.low[:, j] <= true) & (true <= result.high[:, j])),
                    "flagged": result.is_unusual.mean(),
                    "whole flagged": whole.is_unusual.mean(),
                }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.transfer", description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz with x, axis, y and each row's instrument")
    warnings.filterwarnings("ignore", "the limits rest on only")
    with np.load(parser.parse_args().data) as file:
        x, y, names = (
            pd.DataFrame(file["x"], columns=file["axis"]),
            file["y"],
            file["instrument_names"],
        )
        instruments = [own.reset_index(drop=True) for _, own in x.groupby(file["instrument"])]
        y = y[file["instrument"] == 0]
    table = pd.DataFrame(row for seed in range(_DRAWS) for row in trials(instruments, y, seed))
    onto = " | ".join(f"Onto {name}" for name in names)
    print(f"| Standards | {onto} | All | Coverage | Flagged |\n|{' --- |' * (len(names) + 4)}")
    for way, own in table.groupby("way", sort=False):
        ratios = np.log(own["ratio"])
        cells = [*np.exp([*ratios.groupby(own["onto"]).mean(), ratios.mean()])]
        cells += [own["coverage"].mean(), own["flagged"].mean()]
        print(f"| {way} | {' | '.join(f'{cell:.2f}' for cell in cells)} |")
    print(f"\nA whole new calibration flags {table['whole flagged'].mean():.2f}.")


if __name__ == "__main__":
    main()
