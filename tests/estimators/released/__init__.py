"""Files that released versions saved, and the fits behind them. Never regenerate the files.

Those named `v1-*` are from commit bf7e6f5, and the others from the commits that they name.
"""

from pathlib import Path

import numpy as np
from torch import nn

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, LinearODIN, ODINRegressor
from odin_fast.nn import MLP
from odin_fast.preprocessing import SNV

FOLDER = Path(__file__).parent


def spectra(count=400, n=120):
    """A simulated peak that moves and grows, and its place. RandomState's stream never changes."""
    random = np.random.RandomState(0)
    place, height = random.uniform(-0.6, 0.6, (count, 1)), random.uniform(0.9, 1.1, (count, 1))
    peaks = height * np.exp(-((np.linspace(-2, 2, n) - place) ** 2))
    return (100 + 50 * peaks + random.standard_normal(peaks.shape)).astype(np.float32), place[:, 0]


def counts():
    """With channels so faint that the floor under their noise matters."""
    return np.random.RandomState(0).poisson(np.geomspace(1e-3, 1e3, 24) * spectra(n=24)[0])


def low_rank():
    """What three components leave of these rows is a difference that float32 hardly resolves."""
    random = np.random.RandomState(0)
    signal = random.standard_normal((300, 3)) @ random.standard_normal((3, 40))
    return (signal + 1e-3 * random.standard_normal(signal.shape)).astype(np.float32)


def own_network():
    return tuple(
        nn.Sequential(nn.Linear(a, 4), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(4, b))
        for a, b in ((24, 2), (2, 24))
    )


def _short(**options):
    shared = {"network": MLP((6,)), "epochs": 20, "batch_size": 64, "learning_rate": 0.03}
    return shared | {"random_state": 0} | options


def models():
    """Each estimator, with its rows and its y."""
    x, place = spectra(n=24)
    return {
        "linear": (LinearODIN(3, whiten=True), x, None),
        "odin": (ODIN(2, **_short(subspace=8)), x, None),
        "scaled": (ODIN(2, **_short(scaling="poisson", remove_mean=True, subspace=8)), x, None),
        "anchored": (ODIN(3, **_short(anchors=[1], subspace=None)), x, 300 + 20 * place),
        "stiefel": (ODIN(2, **_short(stiefel=True, subspace=4)), x, None),
        "random": (ODIN(2, **_short(init="random", ensemble=True)), x, None),
        "own": (ODIN(2, **_short(network=own_network(), init="random")), x, None),
        "polca": (POLCA(2, **_short(classification_weight=1, linear_decoder=True)), x, place > 0),
        "autoencoder": (Autoencoder(2, **_short(subspace=4)), x, None),
        "vae": (BetaVAE(2, **_short(beta=0.01, dendritic=True)), x, None),
    }


def runs():
    """Those whose checkpoints were kept from the middle of the run."""
    x, place = spectra()
    return {
        "odin": (ODIN(2, **_short()), x, None),
        "anchored": (ODIN(3, **_short(anchors=[0], scaling="channel")), x, place),
        "wide": (ODIN(2, **_short(network=MLP((2,)))), spectra(120, 1000)[0], None),
        "poisson": (ODIN(2, **_short(scaling="poisson", subspace=8)), counts(), None),
        "exact": (ODIN(3, **_short(network=MLP((2,)))), low_rank(), None),
        **{name: models()[name] for name in ("stiefel", "polca", "vae")},
    }


def second_models():
    """Those of commit 838dcd7. For "weakened" it was made to take 70% of its correction."""
    (x, place), many = spectra(n=24), spectra(5000, 12)[0]
    return {
        "ridge": (ODIN(3, solver="ridge", preprocessing=[SNV()]), x, None),
        "trained": (ODIN(2, epochs=10, batch_size=64, random_state=0), many, None),
        "anchored": (ODIN(3, solver="ridge", anchors=[1], subspace=None), x, 300 + 20 * place),
        "weakened": (ODIN(2, **_short(network=MLP((8,)), epochs=8)), two_bends(), None),
        "linear": (LinearODIN(3, scaling="channel"), x, None),
        "calibration": (ODINRegressor(2), x[:40], place[:40]),
    }


def two_bends():
    """A correction that fits the second cause's bend harms the first prefix."""
    random = np.random.RandomState(0)
    first, second = random.standard_normal(3000), random.uniform(-1.7, 1.7, 3000)
    return np.c_[3 * first, second, 0.35 * second**2, 0.05 * random.standard_normal((3000, 3))]


def second_runs():
    x, place = spectra(n=24)
    return {
        "trained": second_models()["trained"],
        "anchored": (ODIN(3, **_short(anchors=[1], solver="adam")), x, 300 + 20 * place),
        "weakened": second_models()["weakened"],
        "polca": models()["polca"],
    }
