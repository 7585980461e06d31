"""Simulated Raman-like spectra with three causes."""

import numpy as np

from odin_fast import LinearODIN
from odin_fast.rows.spectra import Spectra

AXIS = np.linspace(600, 1800, 241)
UNEVEN = np.geomspace(1800, 600, 241)


def band(centre, width, axis=AXIS):
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


def simulated(count=300, axis=AXIS, noise=0.01, seed=0):
    random = np.random.default_rng(seed)
    amounts = 2 + random.normal(size=(count, 3)) * [0.6, 0.3, 0.15]
    values = amounts @ [band(centre, 30, axis) for centre in (1000, 1250, 1450)]
    return Spectra(values + noise * random.normal(size=values.shape), axis)


def through(steps, spectra):
    return LinearODIN(1, preprocessing=steps).fit(spectra).preprocess(spectra)
