"""The one test of "better", and the choice among many fits that is built on the same errors.

Neighbouring rows and replicates share their luck, so a standard error counts runs, and never rows.
"""

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from odin_fast.rows.splitter import Numbers

# More than this gave up real gains: on 14 sets of spectra, 0.95 cost 2% in error. Chance seldom
# passes even so, as a fit to noise loses out of fold.
_CONFIDENCE = 0.85
_RESAMPLES = 32


def is_clear_gain(errors: Tensor, before: Tensor, runs: Numbers) -> bool:
    """Whether these errors, one a row, are lower than those before by more than chance gives."""
    changes = by_run(errors - before, runs)
    if len(changes) < 2:
        return False
    doubt = stdtrit(len(changes) - 1, _CONFIDENCE) * changes.std() / len(changes) ** 0.5
    return bool(changes.mean() + doubt < 0)


def shares_of_best(errors: Tensor, is_heard: Tensor) -> Tensor:
    """How often each fit is the best, as the runs are weighted afresh. On few rows the one best fit
    is largely luck, and this average does better.

    Args:
        errors: (runs, fits, targets). The first fit is the one to beat, and wins a tie.
        is_heard: (choices, runs), the runs that have a say in each of several choices.

    Returns:
        (choices, fits, targets)
    """
    changes, heard = errors - errors[:, :1], is_heard.to(errors.dtype)
    draws = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(errors)))
    sums = torch.tensordot(heard[:, None] * errors.new_tensor(draws), changes, 1)
    best, counts = sums.min(2).indices, errors.new_zeros(len(heard), *errors.shape[1:])
    return counts.scatter_add_(1, best, errors.new_ones(best.shape)) / _RESAMPLES


def by_run(by_row: Tensor, runs: Numbers) -> Tensor:
    """Sums along the first dimension, for each run that has a row."""
    numbers, index = np.unique(runs, return_inverse=True)
    sums = by_row.new_zeros(len(numbers), *by_row.shape[1:])
    return sums.index_add_(0, torch.from_numpy(index), by_row)
