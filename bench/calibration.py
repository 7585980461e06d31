"""`ODINRegressor` and `ODINClassifier` at their defaults beside a tuned PLS, on fresh rows.

docs/calibration.md defines the terms.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import odin_fast
from bench.labelled import Array, Case, Labelled, cases, error, tuned_pls
from bench.sets import indian_pines
from odin_fast.data import simulate_nv

_TIMED_ROWS = 4000


def fitted(kind: str, rows: Labelled) -> Any:
    has_groups = len(np.unique(rows.groups)) < len(rows.groups)
    return getattr(odin_fast, kind)().fit(
        rows.x, rows.y, groups=rows.groups if has_groups else None
    )


def measured(case: Case) -> dict[str, Any]:
    model, true = fitted("ODINRegressor", case.train), case.fresh.y
    values, low, high, _ = model.predict_interval(case.fresh.x)
    is_inside = ((low <= true) & (true <= high))[values.argsort()]
    return {
        "target": case.target,
        "error": error(values, true),
        "over PLS": error(values, true) / error(tuned_pls(case.train, case.fresh.x), true),
        "stated over it": model.cv_errors_[0] / error(values, true),
        "coverage": is_inside.mean(),
        "worst fifth": min(fifth.mean() for fifth in np.array_split(is_inside, 5)),
        "set aside, %": 100 * len(getattr(model, "set_aside_", ())) / len(case.train.y),
    }


def errors(paths: list[Path]) -> None:
    table = pd.DataFrame({"set": p.stem} | measured(case) for p in paths for case in cases(p))
    means = {"over PLS": _geometric, "stated over it": _geometric}
    means |= {"coverage": "mean", "set aside, %": "mean"}
    by_set = table.groupby("set", sort=False).agg(means)
    _show(pd.concat([by_set, by_set.agg(means).to_frame("all").T]).rename_axis("set"))
    _show(table.drop_duplicates(["set", "target"], keep=False).set_index("set"))


def faults(paths: list[Path]) -> None:
    """The fresh error with one fault among the training rows, over that without."""
    rows = []
    for path in paths:
        for case in list({case.target: case for case in cases(path)}.values())[:3]:
            clean = error(fitted("ODINRegressor", case.train).predict(case.fresh.x), case.fresh.y)
            row = np.random.default_rng(len(rows)).integers(len(case.train.y))
            for fault, train in _with_faults(case.train, row):
                model = fitted("ODINRegressor", train)
                ratio = error(model.predict(case.fresh.x), case.fresh.y) / clean
                rows.append((fault, ratio, row in model.set_aside_))
    table = pd.DataFrame(rows, columns=["fault", "ratio", "named"]).groupby("fault", sort=False)
    _show(
        table.agg(
            cases=("ratio", "size"),
            named=("named", "sum"),
            median=("ratio", "median"),
            worst=("ratio", "max"),
        )
    )


def _with_faults(train: Labelled, row: int) -> Iterator[tuple[str, Labelled]]:
    is_hit = np.arange(len(train.y)) == row
    yield "a label times 10", train._replace(y=np.where(is_hit, 10 * train.y, train.y))
    yield "a label of -999", train._replace(y=np.where(is_hit, -999, train.y))
    yield "a spectrum times 100", train._replace(x=np.where(is_hit[:, None], 100, 1) * train.x)


def classes(paths: list[Path]) -> None:
    rows = []
    for path in paths:
        with np.load(path) as file:
            if (y := file.get("condition", file.get("instrument"))) is None:
                continue
            whole = Labelled(file["x"].astype(float), y, file.get("group", np.arange(len(y))))
            is_fresh = file.get("test")
        train, fresh = (
            whole.drawn(0) if is_fresh is None else map(whole.where, (~is_fresh, is_fresh))
        )
        result, members = fitted("ODINClassifier", train).classify(fresh.x), np.eye(y.max() + 1)
        pls = tuned_pls(train._replace(y=members[train.y]), fresh.x, _is_wrong).argmax(1)
        without = [
            fitted("ODINClassifier", train.where(train.y != kind)).classify(whole.x[y == kind])
            for kind in np.unique(y)
        ]
        rows.append(
            {
                "set": path.stem,
                "accuracy": np.mean(result.classes == fresh.y),
                "PLS-DA": np.mean(pls == fresh.y),
                "mean probability": result.probabilities.max(1).mean(),
                "flagged": result.is_unusual.mean(),
                "of each kind left out": ", ".join(f"{r.is_unusual.mean():.2f}" for r in without),
            }
        )
    _show(pd.DataFrame(rows).set_index("set"))


def _is_wrong(outputs: Array, members: Array) -> Array:
    return outputs.argmax(-1) != members.argmax(-1)


def times(_: list[Path]) -> None:
    """To compare two releases, run this under each."""
    nv, pines = simulate_nv(2 * _TIMED_ROWS), indian_pines()
    pines = pines[np.random.default_rng(0).permutation(len(pines))[: 2 * _TIMED_ROWS]]
    sets = {
        "simulated NV": (nv.values, nv.temperature),
        "indian_pines": (pines[:, 40:], pines[:, 20]),
    }
    rows = []
    for name, (x, y) in sets.items():
        seconds = []
        for _ in range(3):
            started, model = time.perf_counter(), odin_fast.ODINRegressor().fit(x[::2], y[::2])
            seconds.append(time.perf_counter() - started)
        rows.append((name, error(model.predict(x[1::2]), y[1::2]), min(seconds)))
    _show(pd.DataFrame(rows, columns=["set", "error", "seconds"]).set_index("set"))


def _geometric(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def _show(table: pd.DataFrame) -> None:
    table = table.reset_index()
    print(f"\n| {' | '.join(table)} |\n|{' --- |' * table.shape[1]}")
    for row in table.itertuples(index=False):
        print(f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in row)} |")


def main() -> None:
    parts = {part.__name__: part for part in (errors, faults, classes, times)}
    parser = argparse.ArgumentParser(prog="python -m bench.calibration", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="*", help=".npz files with x and labels")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # of rows set aside, which are counted here
    parts[options.part](options.data)


if __name__ == "__main__":
    main()
