"""One model for several conditions: do order and orthogonality hold within each of them?

The ODIN paper leaves this open. The NV runs are simulated; `--corn` adds real spectra.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from bench.experiments.common import Array, Experiment, figures
from odin_fast import ODIN
from odin_fast.data import simulate_nv


class Data(NamedTuple):
    x: Array
    condition: Array
    sample: Array | None = None  # where each was measured under every condition
    causes: Array | None = None  # laser power, temperature and fibre drift


def nv_runs(rows: int, draw: int) -> Data:
    """As simulated; with a brighter laser and stray light; and with the spectrometer two channels
    off, on a ramp a fifth as long."""
    ramps = (243, 343), (243, 343), (283, 303)
    runs = [simulate_nv(rows, seed=3 * draw + j, kelvin=ramp) for j, ramp in enumerate(ramps)]
    plain, bright, shifted = (run.values for run in runs)
    bright = 1.2 * bright + 1500 * np.exp(-0.5 * ((runs[1].axis - 760) / 30) ** 2)
    return Data(
        np.concatenate([plain[:, 2::2], bright[:, 2::2], shifted[:, :-2:2]]),
        np.repeat(["plain", "bright", "shifted"], rows),
        causes=np.concatenate([np.c_[r.intensity, r.temperature, r.drift] for r in runs]),
    )


def corn_halves(path: Path) -> tuple[Data, Data]:
    """Every other sample, on all three instruments."""
    with np.load(path) as file:
        data = Data(file["x"], file["instrument"].astype(str), file["group"])
    first, second = (Data(*(part[data.sample % 2 == j] for part in data[:3])) for j in (0, 1))
    return first, second


def fitted(train: Data, fresh: Data, k: int, is_given: bool) -> tuple[Array, Array]:
    """The fresh rows' latents, and what each latent takes off each row's error."""
    seen, given = ({"instrument": d.condition} if is_given else None for d in (train, fresh))
    model = ODIN(k, solver="ridge").fit(train.x, given=seen, groups=train.sample)
    z = model.transform(fresh.x, given=given)
    means = {name: fresh.x[fresh.condition == name].mean(0) for name in set(fresh.condition)}
    decodings = [np.array([means[name] for name in fresh.condition])]
    decodings += [model.inverse_transform(z[:, : j + 1], given=given) for j in range(k)]
    return z, -np.diff([np.square(d - fresh.x).mean(1) for d in decodings], axis=0).T


def overall(data: Data, z: Array) -> dict[str, Any]:
    standard, groups = z / z.std(0), np.arange(len(z)) // 50 if data.sample is None else data.sample
    folds = GroupKFold(5).split(z, groups=groups)
    told = cross_val_score(LogisticRegression(), standard, data.condition, cv=folds).mean()
    row = {"condition told": f"{told:.0%}"}
    if data.sample is not None:
        order = np.lexsort([data.sample, data.condition])
        by_condition = standard[order].reshape(len(set(data.condition)), -1, z.shape[1])
        apart = np.concatenate([a - b for a, b in itertools.combinations(by_condition, 2)])
        row["one sample's mean difference"] = figures(np.abs(apart).mean(0), ".2f")
        row["its root mean square"] = figures(np.square(apart).mean(0) ** 0.5, ".2f")
    return row


def within(data: Data, z: Array, gains: Array, name: str) -> dict[str, Any]:
    own = data.condition == name
    shares, overlaps = gains[own].mean(0) / data.x[own].var(0).mean(), np.corrcoef(z[own].T)
    row = {
        "condition": name,
        "share of its variance, %": figures(100 * shares, ".3g"),
        "in order": "yes" if (np.diff(shares) < 0).all() else "no",
        "largest correlation": f"{np.abs(np.triu(overlaps, 1)).max():.2f}",
        "spread": figures(z[own].std(0), ".2f"),
    }
    if data.causes is not None:
        links = np.corrcoef(z[own].T, data.causes[own].T)[: z.shape[1], z.shape[1] :]
        row["with power, temperature, drift"] = figures(np.abs(links.diagonal()), ".2f")
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("conditions", __doc__)
    experiment.parser.add_argument("--corn", type=Path, help="an .npz: x, instrument and group")
    options = experiment.parse(arguments)
    rows = 100 if options.quick else 2000
    sets = {"Simulated NV": (nv_runs(rows, 0), nv_runs(rows, 1), 3)}
    sets |= {"Corn": (*corn_halves(options.corn), 5)} if options.corn else {}
    figure = Figure((8, 3.5 * len(sets)), layout="constrained")
    for axes, (title, (train, fresh, k)) in zip(
        figure.subplots(len(sets), 2, squeeze=False), sets.items(), strict=True
    ):
        summary, details = [], []
        for ax, model in zip(axes, ("pooled", "given"), strict=True):
            z, gains = fitted(train, fresh, k, model == "given")
            summary.append({"model": model} | overall(fresh, z))
            for name in dict.fromkeys(fresh.condition):
                details.append({"model": model} | within(fresh, z, gains, name))
                ax.plot(*z[fresh.condition == name, :2].T, ".", markersize=3, label=name)
            ax.set(title=f"{title}, {model}", xlabel="latent 1", ylabel="latent 2")
        axes[0].legend()
        experiment.table(f"{title}: fresh rows of all conditions", summary)
        experiment.table(f"{title}: within each condition", details)
    experiment.finish(figure)


if __name__ == "__main__":
    main()
