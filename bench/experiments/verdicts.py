"""How often the verdicts are right on simulations with planted answers, and wrong on nothing."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from bench.experiments.common import Array, Experiment
from odin_fast import ODIN, LinearODIN, analysis

K = 5
VERDICTS = "follows", "unexplained", "dependent", "noise"
# The right verdict for each latent.
CASES = {
    "planted": ["follows", "unexplained", "dependent", "noise", "noise"],
    "pure noise": ["noise"] * K,
    "uneven noise": ["noise"] * K,
    "a random walk in each channel": ["noise"] * K,
    "five random walks, each with its own spectrum": ["unexplained"] * K,
}


def right(case: str, linear: bool) -> list[str]:
    """`ODIN` gives a bend no latent of its own."""
    return [v if linear or v != "dependent" else "noise" for v in CASES[case]]


def simulate(
    case: str, seed: int, rows: int = 2000, n: int = 100
) -> tuple[Array, dict[str, Array]]:
    """Spectra, and three variables: a ramp, a random walk and white noise."""
    random = np.random.default_rng(seed)
    noise, patterns = random.standard_normal((rows, n)), random.standard_normal((K, n))
    ramp, walks = np.linspace(-1, 1, rows), random.standard_normal((rows, K + 1)).cumsum(0)
    known = {"ramp": ramp, "walk": walks[:, K], "white": random.standard_normal(rows)}
    causes = np.column_stack([6 * ramp, 1.5 * random.standard_normal(rows), 2 * ramp**2])
    spectra = (
        causes @ patterns[:3] + noise,
        noise,
        noise * random.uniform(0.3, 3, n),
        noise.cumsum(0),
        walks[:, :K] @ patterns + noise,
    )
    return dict(zip(CASES, spectra, strict=True))[case].astype(np.float32), known


def judged(case: str, seed: int, linear: bool = True, n: int = 100) -> list[str]:
    x, known = simulate(case, seed, n=n)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LinearODIN(K, tol=1e-2) if linear else ODIN(K, epochs=40, random_state=seed)
        return list(analysis.verdicts(model.fit(x), x, known)["verdict"])


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("verdicts", __doc__)
    quick, rows = experiment.parse(arguments).quick, []
    setups = [(True, 100, 1)] if quick else [(True, 100, 100), (True, 20, 100), (False, 100, 10)]
    for linear, n, runs in setups:
        for case in CASES:
            found = np.array(experiment.run(judged, [(case, s, linear, n) for s in range(runs)]))
            wrong = np.mean(found != np.array(right(case, linear)))
            rows.append(
                {"model": "LinearODIN" if linear else "ODIN", "channels": n, "data": case}
                | {verdict: int((found == verdict).sum()) for verdict in VERDICTS}
                | {"wrong": f"{wrong:.1%}"}
            )
    experiment.table("Verdicts on simulated data, counted over latents", rows)
    figure = Figure((9, 5), layout="constrained")
    counts = pd.DataFrame(rows).set_index(["model", "channels", "data"])[list(VERDICTS)]
    counts.div(counts.sum(axis=1), axis=0).plot.barh(stacked=True, ax=figure.subplots())
    experiment.finish(figure)


if __name__ == "__main__":
    main()
