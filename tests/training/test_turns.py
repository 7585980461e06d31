"""How often each prefix is drawn."""

import numpy as np
import pytest
import torch

from odin_fast import ODIN
from odin_fast.nn.objectives import Batch
from odin_fast.nn.turns import turns_by_weight
from odin_fast.training.feed import Feed
from tests.training.cases import Case


@pytest.mark.parametrize(
    ("weights", "turns"),
    [
        ([0.1, 0.1, 0.1], [0, 1, 2]),
        ([1, 1.5, 0.75], [0, 1, 2]),
        ([0, 0, 7], [2]),
        ([1, 0, 1e-30, 1, 100], [0, 2, 3, 4, 4, 4]),
    ],
)
def test_only_a_heavy_prefix_comes_more_than_once(weights, turns):
    assert turns_by_weight(torch.tensor(weights, dtype=torch.float64)).tolist() == turns


def test_the_mean_over_the_turns_is_the_exact_loss():
    case = Case(turns=(0, 1, 1, 2, 3, 3, 3))
    objective, (x, targets, choices, noise) = case.objective(), case.draws(0, 1).batch(0)
    batches = [Batch(x, targets, torch.full_like(choices, turn), noise) for turn in range(7)]
    sampled = torch.stack([objective.over_rows(batch)[0] for batch in batches])
    torch.testing.assert_close(sampled.mean(), objective.eval().over_rows(batches[0])[0])


def test_a_fit_gives_a_heavy_prefix_about_half_of_the_rows(monkeypatch):
    draw, shares = Feed.draw, []

    def watched(feed, first, count):
        draws = draw(feed, first, count)
        shares.append(float((draws.choices >= 9).double().mean()))
        return draws

    monkeypatch.setattr(Feed, "draw", watched)
    x = np.random.default_rng(0).normal(size=(400, 12))
    ODIN(10, init="random", prefix_weights=[1] * 9 + [100], epochs=1, batch_size=90).fit(x)
    assert shares
    assert shares == pytest.approx([0.5] * len(shares))
