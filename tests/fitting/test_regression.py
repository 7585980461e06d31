"""The regression engine, and the test of "better"."""

import numpy as np
import pytest
import torch

from odin_fast.fitting import regression
from odin_fast.fitting.compare import is_clear_gain

RUNS = np.arange(200) // 10


@pytest.mark.parametrize("folds", [RUNS % 4, np.arange(200) % 120], ids=["tall", "short"])
def test_it_is_the_textbooks_and_so_are_its_misses_out_of_fold(folds, each_backend):
    features, targets = torch.rand(200, 7).double(), torch.randn(200, 2).double() + 3
    path, centred = regression.ridge_path(features, targets, folds), features - features.mean(0)
    ridge = 0.01 * torch.linalg.eigvalsh(centred.T @ centred)[-1]

    def predictions(rows):
        centre, mean = features[rows].mean(0), targets[rows].mean(0)
        own = features[rows] - centre
        slopes = torch.linalg.solve(
            own.T @ own + ridge * torch.eye(7), own.T @ (targets[rows] - mean)
        )
        return mean + (features - centre) @ slopes

    torch.testing.assert_close(
        features @ path.weights[-3] + path.offsets[-3], predictions(folds >= 0)
    )
    wanted = (targets - predictions(folds != 1))[folds == 1]
    torch.testing.assert_close(path.misses[-3][folds == 1], wanted)


@pytest.mark.parametrize("folds", [RUNS % 4, RUNS // 5], ids=["dealt", "together"])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_with_a_penalty_of_its_own(folds, noise, each_backend):
    features, targets = torch.rand(200, 7).double(), torch.randn(200, 2).double() + 3
    root, ridges = torch.randn(7, 7).double(), torch.tensor([0.1, 5]).double()
    path = regression.penalised_path(features, targets, folds, root.T @ root, ridges, noise)

    def slopes(rows):
        charges = torch.cat([5**0.5 * root, noise * 200**0.5 * torch.eye(7)])
        wanted = torch.nn.functional.pad(targets[rows], (0, 0, 0, 14))
        return torch.linalg.lstsq(torch.cat([features[rows], charges]), wanted).solution

    torch.testing.assert_close(path.weights[1], slopes(folds >= 0))
    wanted = (targets - features @ slopes(folds != 1))[folds == 1]
    torch.testing.assert_close(path.misses[1][folds == 1], wanted.to(path.misses.dtype))


def test_the_best_of_many_fits_to_noise_does_not_seem_to_gain():
    features, targets = torch.randn(200, 10).double(), torch.randn(200, 300).double()
    targets[:, 0] += features.sum(1)
    path = regression.ridge_path(features, targets, RUNS % 10)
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
