"""Simulated photoluminescence of nitrogen-vacancy centres in diamond.

The model has the features that the ODIN paper describes, with plausible magnitudes. It is not
fitted to any measurement.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_CHANNELS = 1340
_PEAK_COUNTS = 20_000
_HC = 1239.842  # eV nm
_BOLTZMANN = 8.617e-5  # eV / K
_PHONON = 0.065  # eV
_TABLE_KELVIN = np.linspace(243, 343, 401)


class SimulatedSpectra(NamedTuple):
    """What `simulate_nv` returns: the spectra's `values` and `axis`, and their three causes.

    Example:
        >>> import numpy as np
        >>> from odin_fast.data import simulate_nv
        >>> run = simulate_nv(100)
        >>> print(np.corrcoef(run.values.sum(1), run.intensity)[0, 1] > 0.95)  # the laser's power
        True
    """

    values: NDArray[np.float32]
    """(N, 1340) counts, in time order."""
    axis: NDArray[np.float64]
    """Wavelengths from 613 to 800 nm."""
    temperature: NDArray[np.float64]
    """Kelvin."""
    intensity: NDArray[np.float64]
    """Laser power, relative to its nominal value."""
    drift: NDArray[np.float64]
    """The fibre background, relative to its nominal strength."""


def simulate_nv(
    n_spectra: int = 20_000,
    *,
    seed: int = 0,
    kelvin: tuple[float, float] = (243, 343),
    ramp: bool = True,
) -> SimulatedSpectra:
    """Simulates the glow of nitrogen-vacancy (NV) centres in a diamond that is being warmed.

    The laser's power jitters, an optical fibre's background drifts, and there is shot noise.
    `kelvin` is the first and last temperature, from 243 to 343; make them equal to hold it fixed.
    On a steady ramp, the slow background is partly a function of the temperature. `ramp=False`
    visits the same temperatures in a random order, so that all three causes can be told apart.

    Example:
        >>> from odin_fast.data import simulate_nv
        >>> run = simulate_nv(3, kelvin=(280, 300))
        >>> print(run.values.shape, run.temperature)
        (3, 1340) [280. 290. 300.]
    """
    if not all(_TABLE_KELVIN[0] <= end <= _TABLE_KELVIN[-1] for end in kelvin):
        raise ValueError(f"kelvin must lie from 243 to 343, got {kelvin}")
    if n_spectra < 1:
        raise ValueError(f"n_spectra must be at least 1, got {n_spectra}")
    random = np.random.default_rng(seed)
    time = np.linspace(0, 1, n_spectra)
    axis = np.linspace(613, 800, _CHANNELS)
    progress = time if ramp else random.permutation(time)
    temperature = np.interp(progress, (0, 1), kelvin)
    intensity = np.exp(0.12 * random.standard_normal(n_spectra))
    cycles = np.array([3, 5, 8, 13])
    waves = np.sin(2 * np.pi * (time[:, None] * cycles + random.random(len(cycles))))
    drift = 1 + waves @ (0.15 / cycles)

    table = _emission(_HC / axis, _TABLE_KELVIN[:, None])
    table = (table * _PEAK_COUNTS / table.max()).astype(np.float32)
    fibre = (0.08 * _PEAK_COUNTS * np.exp(-0.5 * ((axis - 645) / 22) ** 2)).astype(np.float32)
    place = np.interp(progress, (0, 1), np.interp(kelvin, _TABLE_KELVIN, range(len(table))))
    below = np.minimum(place.astype(int), len(table) - 2)
    share, power, background = (
        column.astype(np.float32)[:, None] for column in (place - below, intensity, drift)
    )
    slope = np.diff(table, axis=0)

    values = np.empty((n_spectra, _CHANNELS), np.float32)
    for first in range(0, n_spectra, 256):
        rows = slice(first, first + 256)
        emission = table[below[rows]] + share[rows] * slope[below[rows]]
        mean = power[rows] * (emission + background[rows] * fibre)
        # At hundreds of counts and more, Poisson noise is as good as Gaussian.
        values[rows] = np.rint(
            mean + np.sqrt(mean) * random.standard_normal(mean.shape, np.float32)
        )
    return SimulatedSpectra(values, axis, temperature, intensity, drift)


def _emission(energy: NDArray[np.float64], kelvin: NDArray[np.float64]) -> NDArray[np.float64]:
    """A Lorentzian zero-phonon line and its Poisson ladder of phonon replicas, of unit area."""
    warmth = kelvin / 293
    line = 1.9445 - 0.0042 * warmth**4
    half_width = 0.0008 + 0.0036 * warmth**4
    coupling = 3.05 / np.tanh(_PHONON / (2 * _BOLTZMANN * kelvin))  # the Huang-Rhys factor
    weight = np.exp(-coupling)
    spectrum = weight * half_width / np.pi / ((energy - line) ** 2 + half_width**2)
    for phonons in range(1, 10):
        weight = weight * coupling / phonons
        width = np.sqrt(phonons * 0.016**2 + 4 * half_width**2)
        distance = (energy - line + phonons * _PHONON) / width
        spectrum = spectrum + weight * np.exp(-0.5 * distance**2) / (width * np.sqrt(2 * np.pi))
    return np.asarray(spectrum)
