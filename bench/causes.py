"""Simulated spectra with known causes, and how well the first latents find each of them."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr

from odin_fast import ODIN, LinearODIN

Array = NDArray[Any]
AXIS = np.linspace(0, 1, 240)
NOISE = 1e-3


def _gaussian(centre: Any, width: Any) -> Array:
    return np.exp(-0.5 * ((AXIS - centre) / width) ** 2)


def _lorentzian(centre: Any, width: Any) -> Array:
    return 1 / (1 + ((AXIS - centre) / width) ** 2)


def moving_line(place: Array, width: Array, band: Array) -> Array:
    line = _lorentzian(0.35 + 0.05 * place, 0.06 * (1 + 0.12 * width))
    return line + 0.012 * band * _gaussian(0.8, 0.04)


def absorption(strength: Array, lamp: Array, impurity: Array) -> Array:
    """Light through a sample, by the Beer-Lambert law."""
    absorbance = 2 * np.exp(strength) * _gaussian(0.45, 0.13) + 0.015 * impurity * _gaussian(
        0.9, 0.03
    )
    return (1 + 0.04 * lamp) * np.exp(-absorbance)


def fringes(thickness: Array, contrast: Array, tilt: Array) -> Array:
    """Of a thin film."""
    wave = np.cos(2 * np.pi * (3 + 0.16 * thickness) * (AXIS + 0.3))
    return 1 + 0.5 * (1 + 0.1 * contrast) * wave + 0.015 * tilt * (AXIS - 0.5)


def doublet(place: Array, splitting: Array, ratio: Array, band: Array) -> Array:
    centre, half = 0.4 + 0.04 * place, 0.12 + 0.022 * splitting
    left, right = (_gaussian(centre + side * half, 0.055) for side in (-1, 1))
    return left + (0.8 + 0.08 * ratio) * right + 0.025 * band * _gaussian(0.88, 0.03)


SIMULATIONS: dict[str, Callable[..., Array]] = {
    f.__name__: f for f in (moving_line, absorption, fringes, doublet)
}


def simulated(name: str, rows: int, seed: int) -> tuple[Array, Array]:
    """Spectra, and their causes: independent, and even from -1 to 1."""
    random, spectra = np.random.default_rng(seed), SIMULATIONS[name]
    causes = random.uniform(-1, 1, (spectra.__code__.co_argcount, rows, 1))
    return spectra(*causes) + random.normal(0, NOISE, (rows, len(AXIS))), causes[..., 0].T


def recovery(latents: Array, causes: Array) -> Array:
    """Each cause's best rank correlation with one of the latents."""
    return np.abs(spearmanr(latents, causes)[0][: latents.shape[1], latents.shape[1] :]).max(0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.causes", description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(1, parser.parse_args().seeds + 1)
    print("| Simulation | Causes | Rows | Worst cause, ODIN | PCA | Error over noise, ODIN | PCA |")
    print("| --- " * 7 + "|")
    for name in SIMULATIONS:
        fresh, causes = simulated(name, 2000, 0)
        d = causes.shape[1]
        for rows in (400, 5000):
            found, errors = [], []
            for kind in (ODIN, LinearODIN):
                models = [kind(d, random_state=s).fit(simulated(name, rows, s)[0]) for s in seeds]
                latents = [model.transform(fresh) for model in models]
                found.append(f"{min(recovery(z, causes).min() for z in latents):.2f}")
                decoded = (m.inverse_transform(z) for m, z in zip(models, latents, strict=True))
                errors.append(
                    f"{max(np.square(x - fresh).mean() for x in decoded) / NOISE**2:,.1f}"
                )
            print(f"| `{name}` | {d} | {rows:,} | {' | '.join(found + errors)} |", flush=True)


if __name__ == "__main__":
    main()
