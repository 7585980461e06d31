"""What a model expects of a row: limits on its Q and on Hotelling's T² of its latents."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LEVEL = 0.99
_FEWEST_ROWS = 300


class Cloud(NamedTuple):
    """The training rows' latents."""

    mean: NDArray[np.float64]
    covariance: NDArray[np.float64]

    @staticmethod
    def of(z: Tensor) -> "Cloud":
        return Cloud(z.mean(0).numpy(), torch.atleast_2d(z.T.cov(correction=0)).numpy())

    @staticmethod
    def of_components(spread: NDArray[np.float64]) -> "Cloud":
        """Principal components are centred and uncorrelated."""
        return Cloud(np.zeros(len(spread)), np.diag(spread**2))

    def t_squared(self, z: Tensor) -> Tensor:
        """The squared Mahalanobis distance. A latent that never varied does not count."""
        spread = np.sqrt(self.covariance.diagonal())
        varies = spread > 1e-12 * np.abs(self.mean)
        inverse = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        correlation = torch.tensor(self.covariance * inverse[:, None] * inverse)
        standard = (z - torch.tensor(self.mean)) * torch.tensor(inverse)
        precision = torch.linalg.pinv(correlation, rtol=1e-10, hermitian=True)
        distances: Tensor = (standard @ precision * standard).sum(1)
        return distances


class Limits(NamedTuple):
    q: float
    t2: float
    cloud: Cloud
    level: float  # the share of ordinary rows that should stay under each
    rows: int | None  # that the model was fitted to, if that was saved

    def caution(self) -> str | None:
        if self.rows is None or self.rows >= _FEWEST_ROWS:
            return None
        return (
            f"the limits rest on only {self.rows} spectra, so ordinary ones may pass them over "
            f"twice as often as stated; {_FEWEST_ROWS} are enough"
        )


def warn_if_rough(limits: Limits | None) -> None:
    if limits and (caution := limits.caution()):
        warnings.warn(caution, stacklevel=3)
