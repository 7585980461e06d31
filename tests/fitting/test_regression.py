"""The regression engine, and the test of "better"."""

import numpy as np
import pytest
import torch

from odin_fast.fitting import regression
from odin_fast.fitting.compare import is_clear_gain

RUNS = np.arange(200) // 10


@pytest.mark.parametrize("folds", [RUNS % 4, np.arange(200) // 4], ids=["tall", "short"])
@pytest.mark.parametrize("has_offset", [False, True])
def test_it_is_the_textbooks_and_so_are_its_misses_out_of_fold(folds, has_offset):
    features, targets = torch.rand(200, 7).double(), torch.randn(200, 2).double() + 3
    whitening, noise = torch.eye(7).double() + torch.rand(7, 7).double() / 3, 1e-8
    path = regression.ridge_path(
        features, targets, folds, whitening=whitening, noise=noise, has_offset=has_offset
    )
    white = (features - features.mean(0) * has_offset) @ whitening
    ridge = 0.01 * torch.linalg.eigvalsh(white.T @ white)[-1]

    def predictions(rows):
        centre, mean = (table[rows].mean(0) * has_offset for table in (white, targets))
        own = white[rows] - centre
        slopes = torch.linalg.solve(
            own.T @ own + ridge * torch.eye(7), own.T @ (targets[rows] - mean)
        )
        return mean + (white - centre) @ slopes

    torch.testing.assert_close(
        features @ path.weights[-3] + path.offsets[-3], predictions(folds >= 0)
    )
    wanted = (targets - predictions(folds != 1))[folds == 1]
    torch.testing.assert_close(path.misses[-3][folds == 1], wanted)


def test_the_best_of_many_fits_to_noise_does_not_seem_to_gain():
    features, targets = torch.randn(200, 10).double(), torch.randn(200, 300).double()
    targets[:, 0] += features.sum(1)
    path = regression.ridge_path(features, targets, RUNS % 10, has_offset=False)
    weights, _, misses = regression.averaged(path, targets, RUNS, RUNS % 10)
    torch.testing.assert_close(weights[:, 0], torch.ones(10).double(), atol=0.3, rtol=0)
    assert misses[:, 1:].square().sum() > targets[:, 1:].square().sum()


def test_chance_is_seldom_a_clear_gain_however_alike_a_runs_rows_are():
    draws = torch.randn(400, 20).double().repeat_interleave(10, 1)
    rate = np.mean([is_clear_gain(draw, 0 * draw, RUNS) for draw in draws])
    assert 0.1 < rate < 0.2
    assert all(is_clear_gain(draw - 1.2, 0 * draw, RUNS) for draw in draws)


def test_one_run_or_no_change_is_no_gain():
    errors = torch.rand(200).double()
    assert not is_clear_gain(errors - 9, errors, 0 * RUNS)
    assert not is_clear_gain(errors, errors, RUNS)
