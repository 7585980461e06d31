from types import SimpleNamespace

import torch

from odin_fast.rows.affine import AffineMap
from odin_fast.rows.group import Group
from odin_fast.rows.source import CPU, Rows
from odin_fast.training import feed


def test_less_than_an_epoch_keeps_only_its_own_rows_and_draws_the_same_batches():
    x, targets = torch.randn(100, 7, dtype=torch.float64).split([5, 2], 1)
    affine = AffineMap(x.mean(0), x.std(0))
    source, batches = feed.Source(Rows.of(x), targets, affine, torch.float64), []
    for steps, kept in ((3, 24), (50, 100)):
        plan = SimpleNamespace(steps=steps, own_rows=8, seed=0, sharing=Group(), device=CPU)
        table, indices = feed._Resident(source, plan, is_gathered=False).take(1, 2)
        assert len(table) == kept
        batches.append(table[indices])
    assert torch.equal(*batches)
