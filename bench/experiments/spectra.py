"""ODIN paper, section 4.3, on simulated NV-diamond spectra; and anchored latents."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.experiments.common import Experiment, Settings, figures, span
from odin_fast import ODIN, Autoencoder, analysis
from odin_fast.analysis import plots
from odin_fast.data import simulate_nv

KNOWN = "intensity", "temperature", "drift"
LABELLED = 0.05
MODELS = {
    "ODIN": ODIN,
    "Autoencoder": functools.partial(Autoencoder, subspace=32),
    "ODIN, mean removed": functools.partial(ODIN, remove_mean=True),
    "ODIN, anchored": functools.partial(ODIN, anchors=[0, 1]),
}
CANDIDATES = {name: [{}] for name in MODELS} | {
    "Autoencoder": [{"learning_rate": rate} for rate in (3e-3, 1e-3, 1e-2)]
}


class Size(NamedTuple):
    rows: int
    runs: int
    channel_step: int = 1
    epochs: int | None = None


OURS, PAPERS, QUICK = Size(36_000, 5), Size(144_000, 10), Size(300, 1, 40, 1)


def simulated(size: Size, fixed_temperature: bool = False, draw: int = 0) -> Any:
    ramp = (293, 293) if fixed_temperature else (243, 343)
    data = simulate_nv(size.rows, seed=2 * draw + fixed_temperature, kelvin=ramp)
    return data._replace(values=data.values[:, :: size.channel_step])


def fitted(name: str, settings: Settings, seed: int, data: Any, size: Size) -> Any:
    labels = np.column_stack([data.intensity, data.temperature])
    labels[np.random.default_rng(seed).random(len(labels)) > LABELLED] = np.nan
    model = MODELS[name](5, epochs=size.epochs, random_state=seed, **settings)
    return model.fit(data.values, labels)  # only anchors use the labels


def run(
    name: str, settings: Settings, seed: int, size: Size, draw: int = 0
) -> tuple[Any, pd.DataFrame]:
    data = simulated(size, draw=draw)
    model = fitted(name, settings, seed, data, size)
    return model, analysis.association(model, data.values, {v: getattr(data, v) for v in KNOWN})


def trial_loss(size: Size, common: Settings, name: str, settings: Settings) -> float:
    _, links = run(name, settings | common, 100, size, draw=1)
    return float(links.loc["temperature", "error"].mean())


def summary(name: str, links: list[pd.DataFrame]) -> dict[str, str]:
    row = {"model": name}
    for variable in KNOWN:
        sizes = np.abs([table.loc[variable, "correlation"] for table in links])
        latents = " ".join(map(str, sizes.argmax(1) + 1))
        row[f"{variable}: latent by run (correlation)"] = f"{latents} ({span(sizes.max(1), '.2f')})"
    r2, errors = (np.array([t.loc["temperature", c] for t in links]) for c in ("r2", "error"))
    row["temperature R², 2 latents"] = span(r2[:, 1], ".2f")
    row["its error (K), 5 latents"] = span(errors[:, -1], ".2f")
    return row


def cross_encoder_test(models: dict[str, Any], size: Size) -> list[dict[str, str]]:
    rows = []
    for trained_on, model in models.items():
        for fixed, given in enumerate(models):
            result = analysis.cross_encode(model, simulated(size, bool(fixed)).values)
            rows.append(
                {
                    "trained on": trained_on,
                    "given": given,
                    "spread, by latent": figures(result.latents["spread"], ".2f"),
                    "share of variance": figures(result.latents["share"], ".4f"),
                    "over the Q limit": f"{result.outliers['q_high'].mean():.0%}",
                }
            )
    return rows


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("spectra", __doc__)
    experiment.offer_device()
    experiment.offer_papers_budget("10 runs on 144,000 spectra")
    options = experiment.parse(arguments)
    size = QUICK if options.quick else PAPERS if options.papers_budget else OURS
    common, seeds = {"device": options.device}, range(size.runs)
    chosen = experiment.tune(functools.partial(trial_loss, size, common), CANDIDATES)
    cases = [(name, chosen[name] | common, seed, size) for name in MODELS for seed in seeds]
    results = dict(zip((case[::2] for case in cases), experiment.run(run, cases), strict=True))
    links = {name: [results[name, seed][1] for seed in seeds] for name in MODELS}
    experiment.table("Simulated spectra", [summary(name, links[name]) for name in MODELS])

    laser = fitted("ODIN", common, 0, simulated(size, True), size)
    models = {"temperature ramp": results["ODIN", 0][0], "fixed temperature": laser}
    experiment.table("Cross-encoder test (simulated)", cross_encoder_test(models, size))

    figure = Figure((15, 6), layout="constrained")
    for name, (top, bottom) in zip(MODELS, figure.subplots(2, len(MODELS)).T, strict=True):
        plots.correlations(links[name][0], ax=top).set(title=f"{name} (simulated)")
        for table in links[name]:
            plots.regression_errors(table, "temperature", ax=bottom)
    experiment.finish(figure)


if __name__ == "__main__":
    main()
