"""The three ops, forward plus backward in float32, through the public functions."""

from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.nn import functional as F

from bench import measure
from bench.conftest import Race
from odin_fast.functional import linear_loss, prefix_decode, prefix_errors

CHANNELS = 1340
Step = Callable[[], tuple[Tensor, ...]]


def masks(z: Tensor) -> Tensor:
    return z.new_ones(z.shape[1], z.shape[1]).tril()


def orth_loss(gram: Tensor) -> Tensor:
    return gram.triu(1).square().sum()


def masked_errors(x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    decodings = (F.linear(z * mask, weight, bias) for mask in masks(z))
    return torch.stack([F.mse_loss(decoded, x, reduction="sum") for decoded in decodings]).sum()


def masked_loss(x: Tensor, weight: Tensor) -> Tensor:
    z = x @ weight
    return masked_errors(x, z, weight) + orth_loss(z.T @ z)


def textbook_loss(x: Tensor, weight: Tensor, *, transposed: bool = False) -> Tensor:
    """The expansion about zero at its cheapest: two thin products and one norm of x."""
    z = (weight.T @ x.T).T if transposed else x @ weight  # BLAS can be far faster one way round
    gram, squares = z.T @ z, torch.linalg.vector_norm(x, dim=1).square().sum()
    overlap = (gram * (weight.T @ weight)).cumsum(0).cumsum(1).diagonal()
    return (squares - 2 * gram.diagonal().cumsum(0) + overlap).sum() + orth_loss(gram)


def masked_matmul(z: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    return F.linear(z * masks(z)[:, None], weight, bias), orth_loss(z.T @ z)


def step(function: Callable[..., object], *inputs: Tensor, upstream: object = None) -> Step:
    def run() -> tuple[Tensor, ...]:
        result = function(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        wanted = [value for value in inputs if value.requires_grad]
        return *outputs, *torch.autograd.grad(outputs, wanted, upstream)

    return run


def check(ours: Step, rivals: dict[str, dict[str, Step]]) -> None:
    results = ours()
    for rival in (rival for group in rivals.values() for rival in group.values()):
        for got, wanted in zip(results, rival(), strict=True):
            assert (got - wanted).abs().max() <= 2e-3 * wanted.abs().max()


def parameter(*shape: int, race: Race) -> Tensor:
    return (torch.randn(shape, device=race.device) / shape[0] ** 0.5).requires_grad_()


@pytest.mark.parametrize(("rows", "k"), [(4096, 5), (4096, 16), (4096, 64), (144_000, 5)])
def bench_linear_loss(race: Race, rows: int, k: int) -> None:
    large, rows = rows > 4096, race.size(rows, rows // 64)
    x, weight = torch.randn(rows, CHANNELS, device=race.device), parameter(CHANNELS, k, race=race)
    ours = step(lambda *inputs: linear_loss(*inputs).loss, x, weight)
    flipped = partial(textbook_loss, transposed=True)
    forms = {"eager": textbook_loss, "eager, transposed": flipped}
    forms |= {name.replace("eager", "compiled"): race.compiled(f) for name, f in forms.items()}
    rivals = {
        "masked loop": {"": step(masked_loss, x, weight)},
        "textbook form": {name: step(form, x, weight) for name, form in forms.items()},
    }
    check(ours, rivals)
    if large:
        if race.device.type == "cpu":  # they take half a minute a run there
            rivals.clear()
        rivals["one `x.sum()`"] = {"": x.sum}
        race.note(f"{measure.extra_megabytes(ours, race.device):.1f} MB extra")
    work = f"`linear_loss` {rows:,} x {CHANNELS}, k={k}"
    race.run(
        work, ours, rivals, rounds=5 if large else 9, nbytes=x.nbytes, operations=6 * k * x.numel()
    )


@pytest.mark.parametrize("k", [5, 16])
def bench_prefix_errors(race: Race, k: int) -> None:
    rows = race.size(144_000 if race.device.type == "cuda" else 4096, 64)
    x = torch.randn(rows, CHANNELS, device=race.device)
    shapes = (rows, k), (CHANNELS, k), (CHANNELS,)
    inputs = x, *(parameter(*shape, race=race) for shape in shapes)
    ours = step(lambda *inputs: prefix_errors(*inputs).sum(), *inputs)
    rivals = {"masked loop": {"": step(masked_errors, *inputs)}}
    check(ours, rivals)
    race.note(f"{measure.extra_megabytes(ours, race.device):.1f} MB extra")
    work = f"`prefix_errors` {rows:,} x {CHANNELS}, k={k}"
    race.run(work, ours, rivals, nbytes=x.nbytes, operations=6 * k * x.numel())


SMALL_OUTPUTS = [(480, 1340, 5), (480, 3136, 7), (1024, 256, 32), (512, 512, 64)]
LARGE_OUTPUTS = [(16_384, 1340, 5), (4096, 1340, 16), (4096, 512, 64)]


@pytest.mark.parametrize("shape", SMALL_OUTPUTS + LARGE_OUTPUTS, ids=str)
def bench_prefix_decode(race: Race, shape: tuple[int, int, int]) -> None:
    if shape in LARGE_OUTPUTS and race.device.type != "cuda":
        pytest.skip("for GPUs")
    rows, m, k = race.size(shape[0], 16), *shape[1:]
    inputs = [parameter(*size, race=race) for size in ((rows, k), (m, k), (m,))]
    upstream = torch.randn(k, rows, m, device=race.device), torch.ones((), device=race.device)
    ours = step(lambda *inputs: prefix_decode(*inputs)[:2], *inputs, upstream=upstream)
    forms = {"eager": masked_matmul, "compiled": race.compiled(masked_matmul)}
    rivals = {
        "masked matmul": {name: step(f, *inputs, upstream=upstream) for name, f in forms.items()}
    }
    check(ours, rivals)
    work = f"`prefix_decode` {rows:,} x {m}, k={k}"
    race.run(
        work, ours, rivals, rounds=21, nbytes=2 * upstream[0].nbytes, operations=7 * k * rows * m
    )
