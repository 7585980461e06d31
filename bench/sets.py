"""The spectra that the suites share, in float32."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from tensorly.datasets import load_indian_pines

from odin_fast.data import simulate_nv


@cache
def nv(rows: int) -> NDArray[np.float32]:
    return simulate_nv(rows).values


def indian_pines() -> NDArray[np.float32]:
    return np.ascontiguousarray(load_indian_pines().tensor.reshape(-1, 200), np.float32)
