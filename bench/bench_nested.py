"""A few nested sizes among many latents, against what one would write by hand."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench import measure
from bench.bench_ops import Step, check, step
from bench.conftest import Race
from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty

ROWS, CHANNELS = 512, 256


def sliced(z: Tensor, layer: nn.Linear, sizes: list[int]) -> Iterator[Tensor]:
    total = layer.bias
    for start, stop in itertools.pairwise([0, *sizes]):
        total = total + z[:, start:stop] @ layer.weight[:, start:stop].T
        yield total


def split(z: Tensor, layer: nn.Linear, sizes: list[int]) -> Iterator[Tensor]:
    total, widths = layer.bias, [stop - start for start, stop in itertools.pairwise([0, *sizes])]
    for latents, weight in zip(z.split(widths, 1), layer.weight.split(widths, 1), strict=True):
        total = torch.addmm(total, latents, weight.T)
        yield total


def against(race: Race, work: str, ours: Step, rivals: dict[str, dict[str, Step]]) -> None:
    check(ours, rivals)
    forms = [form for group in rivals.values() for form in group.values()]
    ours_and_least = [
        min(measure.extra_megabytes(run, race.device) for run in runs for _ in range(2))
        for runs in ([ours], forms)
    ]
    race.note("{:.0f} MB against {:.0f} MB".format(*ours_and_least))
    race.run(work, ours, rivals, rounds=31)


@pytest.mark.parametrize("k", [256, 4096])
@pytest.mark.parametrize("is_deep", [False, True], ids=["linear", "deep"])
def bench_five_sizes(race: Race, k: int, is_deep: bool) -> None:
    rows, sizes = race.size(ROWS, 16), [k // 64, k // 16, k // 4, k // 2, k]
    first = nn.Linear(k, CHANNELS, device=race.device)
    rest = nn.Sequential(*[nn.ReLU(), nn.Linear(CHANNELS, CHANNELS)] * is_deep).to(race.device)
    decoder = DendriticDecoder(nn.Sequential(first, *rest) if is_deep else first, k, sizes=sizes)
    x, z = (torch.randn(rows, width, device=race.device) for width in (CHANNELS, k))
    inputs = z.requires_grad_(), *decoder.to(race.device).parameters()

    def by_hand(blocks: Callable[..., Iterator[Tensor]], *_: Tensor) -> Tensor:
        return sum(F.mse_loss(rest(h), x, reduction="sum") for h in blocks(z, first, sizes))

    forms = {form.__name__: partial(by_hand, form) for form in (sliced, split)}
    against(
        race,
        f"{'Two layers' if is_deep else 'One layer'}, k={k:,}, five sizes",
        step(lambda *_: decoder.loss(x, z), *inputs),
        {
            "blockwise loop": {name: step(form, *inputs) for name, form in forms.items()},
            "the loop, compiled": {"": step(race.compiled(forms["split"]), *inputs)},
        },
    )


@pytest.mark.parametrize("k", [256, 4096])
def bench_penalty(race: Race, k: int) -> None:
    z = torch.randn(race.size(ROWS, 16), k, device=race.device).requires_grad_()

    def plain(z: Tensor, by_rows: bool) -> Tensor:
        unit = F.normalize(z - z.mean(0), dim=0)
        products = unit @ unit.T if by_rows else unit.T @ unit
        return (products.square().sum() - k) / (k * (k - 1))

    sides = {"the latents' products": False, "the rows' products": True}
    forms = {name: step(partial(plain, by_rows=flag), z) for name, flag in sides.items()}
    against(race, f"The penalty, k={k:,}", step(OrthogonalityPenalty(k), z), {"plain torch": forms})
