"""What the experiments share: arguments, running fits side by side, and writing results."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from matplotlib.figure import Figure
from numpy.typing import NDArray

Array = NDArray[Any]
Settings = dict[str, Any]


class Experiment:
    def __init__(self, name: str, description: str | None) -> None:
        self.name, self._sections, self._started = name, [], time.perf_counter()
        self.parser = argparse.ArgumentParser(
            f"python -m bench.experiments.{name}", None, description
        )
        self.parser.add_argument("--quick", action="store_true", help="only check that it runs")
        self.parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
        self.parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "out")

    def offer_device(self) -> None:
        self.parser.add_argument("--device", default="cpu", help="cpu, or a CUDA device")

    def offer_papers_budget(self, budget: str) -> None:
        self.parser.add_argument("--papers-budget", action="store_true", help=budget)

    def offer_validation(self) -> None:
        about = (
            "score on rows set aside from the training split, to try settings without the test's"
        )
        self.parser.add_argument("--validation", action="store_true", help=about)

    def parse(self, arguments: Sequence[str] | None) -> argparse.Namespace:
        self.options = self.parser.parse_args(arguments)
        self.options.out.mkdir(parents=True, exist_ok=True)
        return self.options

    def run(self, work: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
        """A thread for each case: small networks gain little from a second one."""
        with parallel_config("loky", inner_max_num_threads=1):
            jobs = 1 if self.options.quick else self.options.jobs
            return Parallel(jobs, batch_size=1)(delayed(work)(*case) for case in cases)

    def tune(
        self, loss: Callable[[str, Settings], float], candidates: dict[str, list[Settings]]
    ) -> dict[str, Settings]:
        """Each model's candidate with the lowest loss in a trial, which must not see test rows."""
        tried = {name: some for name, some in candidates.items() if len(some) > 1}
        cases = [] if self.options.quick else [(n, s) for n, some in tried.items() for s in some]
        chosen = {name: some[0] for name, some in candidates.items()}
        trials = list(zip(cases, self.run(loss, cases), strict=True))
        for (name, settings), _ in sorted(trials, key=lambda trial: -trial[1]):
            chosen[name] = settings
        rows = [
            {"model": name, "settings": settings, "loss": f"{value:.3g}"}
            | {"chosen": "yes" * (settings is chosen[name])}
            for (name, settings), value in trials
        ]
        self.table("Trial runs", rows)
        return chosen

    def table(self, title: str, rows: list[dict[str, Any]]) -> None:
        if not rows:
            return
        frame = pd.DataFrame(rows).fillna("")
        lines = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
        body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
        self._sections.append(f"## {title}\n\n{body}\n")
        print(self._sections[-1], flush=True)

    def finish(self, figure: Figure) -> None:
        minutes, stem = (time.perf_counter() - self._started) / 60, self.options.out / self.name
        size = "Quick size: a rehearsal, not a result" if self.options.quick else "Full size"
        size += ", scored on the validation rows" * getattr(self.options, "validation", False)
        Path(f"{stem}.md").write_text("\n".join([f"{size}. {minutes:.1f} min.\n", *self._sections]))
        figure.savefig(f"{stem}.png", dpi=110)
        print(f"Wrote {stem}.md and .png after {minutes:.1f} min.")


def unit_rows(rows: Any) -> Array:
    rows = np.asarray(rows)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-300)


def least_agreement(modes: Sequence[Any]) -> Array:
    """Each mode's least |cosine| between any two runs."""
    pairs = itertools.combinations(map(unit_rows, modes), 2)
    return np.min([np.abs((first * second).sum(1)) for first, second in pairs], 0)


def figures(values: Any, form: str = ".3f") -> str:
    return " ".join(format(value, form) for value in np.ravel(values))


def span(values: Any, form: str = ".3f") -> str:
    return f"{np.min(values):{form}} to {np.max(values):{form}}"
