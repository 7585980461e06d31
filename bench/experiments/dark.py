"""How often `dark_variables` finds a planted cause, and one where there is none. All simulated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bench.experiments.common import Array, Experiment
from odin_fast import LinearODIN, analysis

# The noise on the known causes. On a ramp, one of them rises steadily through the rows.
KNOWN = {"nothing": None, "exactly": 0.0, "to 10%": 0.1, "to 40%": 0.4, "on a ramp": 0.0}


def simulate(case: str, seed: int, is_planted: bool, rows: int = 1500) -> tuple[Array, Any, Array]:
    """A peak of varying width and gain, and a band at 0.2% of it."""
    random, axis = np.random.default_rng(seed), np.linspace(0, 1, 120)
    width, gain, hidden = *random.uniform(-1.7, 1.7, (2, rows)), random.normal(size=rows)
    width = np.linspace(-1.7, 1.7, rows) if case == "on a ramp" else width
    peak = np.exp(-0.5 * ((axis - 0.4) / (0.06 * np.exp(0.3 * width[:, None]))) ** 2)
    band = 0.002 * is_planted * np.exp(-0.5 * ((axis - 0.6) / 0.04) ** 2)
    x = (
        (1 + 0.2 * gain[:, None]) * peak
        + np.outer(hidden, band)
        + random.normal(0, 3e-4, peak.shape)
    )
    if (error := KNOWN[case]) is None:
        return x, None, hidden
    known = {"width": width, "gain": gain, "unrelated": random.normal(size=rows)}
    return x, {name: v + random.normal(0, error, rows) for name, v in known.items()}, hidden


def trial(case: str, seed: int, is_planted: bool, rows: int = 1500) -> tuple[int, float]:
    """How many are found, and the first one's correlation with the hidden cause."""
    x, known, hidden = simulate(case, seed, is_planted, rows)
    scores = analysis.dark_variables(LinearODIN(4).fit(x), x, known).scores
    return scores.shape[1], abs(np.corrcoef(scores[:, 0], hidden)[0, 1]) if scores.size else 0


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("dark", __doc__)
    quick, table = experiment.parse(arguments).quick, []
    (runs, planted, rows), cases = ((1, 1, 200), ["exactly"]) if quick else ((100, 20, 1500), KNOWN)
    for case in cases:
        false = np.array(experiment.run(trial, [(case, s, False, rows) for s in range(runs)]))
        true = np.array(experiment.run(trial, [(case, s, True, rows) for s in range(planted)]))
        table.append(
            {"known": case, "false finds": f"{np.mean(false[:, 0] > 0):.0%}"}
            | {
                "just one found": f"{np.mean(true[:, 0] == 1):.0%}",
                "least r": round(true[:, 1].min(), 3),
            }
        )
    experiment.table("Dark variables on simulated spectra", table)
    figure = Figure((6, 3), layout="constrained")
    figure.subplots().barh([row["known"] for row in table], [row["least r"] for row in table])
    experiment.finish(figure)


if __name__ == "__main__":
    main()
