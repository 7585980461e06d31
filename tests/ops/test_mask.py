"""`prefix_mask`."""

import numpy as np
import pytest
import torch

from odin_fast.functional import prefix_mask


def lengths(mask):
    return mask.flatten(1).count_nonzero(1)


@pytest.mark.parametrize(
    ("shape", "dim", "wanted"),
    [
        ((8, 4), -1, (8, 4)),
        ((8, 4, 5, 6), 1, (8, 4, 1, 1)),
        ((8, 5, 4), -1, (8, 1, 4)),
        ((4,), 0, (4,)),
        ((0, 4), 1, (0, 4)),
    ],
)
def test_it_is_a_prefix_of_each_sample_in_the_type_of_z(shape, dim, wanted, device):
    z = torch.ones(shape, dtype=torch.bfloat16, device=device)
    mask = prefix_mask(z, dim)
    assert (mask.shape, mask.dtype, mask.device) == (wanted, z.dtype, z.device)
    rows = mask.view(-1, 4)
    assert rows[:, 0].all()
    assert (rows.diff() <= 0).all()


@pytest.mark.parametrize("given", [list, np.array, torch.tensor])
def test_each_batch_has_each_prefix_in_proportion(given):
    z = torch.zeros(80, 9)
    assert lengths(prefix_mask(z[:72])).bincount().tolist() == [0] + [8] * 9
    for _ in range(20):
        mask = prefix_mask(z, sizes=given([1, 2, 4, 7, 9]), weights=given([0, 5, 0, 3, 0]))
        assert lengths(mask).bincount().tolist() == [0, 0, 50, 0, 0, 0, 0, 30]


@pytest.mark.parametrize("rows", [1, 3])
def test_each_sample_has_the_right_chances_in_a_batch_of_any_size(rows):
    z = torch.zeros(rows, 4)
    drawn = torch.stack([lengths(prefix_mask(z, weights=[1, 4, 0, 3])) for _ in range(2000)])
    shares = torch.nn.functional.one_hot(drawn - 1, 4).double().mean(0)
    assert (shares - torch.tensor([1, 4, 0, 3]) / 8).abs().max() < 0.04


@pytest.mark.parametrize("turn", [0.0, 1 - 2**-24])
def test_a_weight_of_zero_is_not_drawn_at_either_end_of_the_circle(turn, monkeypatch):
    monkeypatch.setattr(torch, "rand", lambda *_, **__: turn)
    assert lengths(prefix_mask(torch.zeros(7, 3), weights=[0, 0.1, 0])).tolist() == [2] * 7


def test_a_generator_repeats_it_and_leaves_torchs_own_alone():
    z, before = torch.zeros(50, 9), torch.get_rng_state()
    masks = [prefix_mask(z, generator=torch.Generator().manual_seed(s)) for s in (0, 0, 1)]
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])
    assert torch.equal(torch.get_rng_state(), before)


def test_it_compiles_whole():
    compiled = torch.compile(prefix_mask, fullgraph=True, backend="aot_eager")
    for weights in ([1, 3], torch.tensor([1.0, 3])):
        mask = compiled(torch.zeros(8, 6, 2), 1, [2, 6], weights)
        assert lengths(mask).sort().values.tolist() == [2] * 2 + [6] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "after the samples'"),
        ({"dim": 2}, "after the samples'"),
        ({"sizes": [5]}, "at most 4"),
        ({"weights": [1, 1]}, "weights must be 4"),
        ({"weights": torch.ones(2)}, r"shape \(4,\)"),
        ({"weights": torch.tensor([1, -1, 1, 1])}, "none negative"),
        ({"sizes": [1, 4], "weights": [0, 0]}, "not all zero"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        prefix_mask(torch.zeros(3, 4), **options)


def test_one_compiled_graph_serves_any_batch():
    torch.compiler.reset()
    masked = torch.compile(prefix_mask, fullgraph=True, backend="aot_eager", dynamic=True)
    masked(torch.ones(5, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert masked(torch.ones(9, 3)).sum(0).tolist() == [9, 6, 3]
