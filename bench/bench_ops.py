"""The three ops, forward plus backward in float32, through the public functions.

The data are random, except "at the optimum", where they are spectra with their principal axes as
the weights. GB/s and GFLOP/s are shares of the machine's ceilings, which each round measures anew.
The losses count the textbook form's 4 N n k operations.
"""

from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.nn import functional as F

from bench import measure
from bench.conftest import Race
from bench.sets import indian_pines, nv
from odin_fast.functional import linear_loss, prefix_decode, prefix_errors
from odin_fast.nn.layers import fast_linear, onednn_is_faster

CHANNELS = 1340
Step = Callable[[], tuple[Tensor, ...]]
Product = Callable[[Tensor, Tensor], Tensor]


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


PRODUCTS: dict[str, Product] = {"": torch.matmul, "transposed": lambda x, w: (w.T @ x.T).T}
if onednn_is_faster():
    PRODUCTS["oneDNN"] = lambda x, w: fast_linear(x, w.T)


def textbook_loss(
    x: Tensor, weight: Tensor, *, product: Product = torch.matmul, padded: bool = False
) -> Tensor:
    """The expansion about zero at its cheapest: two thin products and one norm of x. BLAS can be
    far faster one way round, or with a multiple of 16 columns."""
    k = weight.shape[1]
    columns = F.pad(weight, (0, -k % 16)) if padded else weight
    z = product(x, columns)[:, :k]
    gram, squares = z.T @ z, torch.linalg.vector_norm(x, dim=1).square().sum()
    overlap = (gram * (weight.T @ weight)).cumsum(0).cumsum(1).diagonal()
    return (squares - 2 * gram.diagonal().cumsum(0) + overlap).sum() + orth_loss(gram)


def textbook_errors(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor, *, product: Product, padded: bool
) -> Tensor:
    """The same for given latents. The bias rides in the padding, or else takes a sum of x."""
    k = weight.shape[1]
    columns = F.pad(torch.cat([weight, bias[:, None]], 1), (0, -(k + 1) % 16)) if padded else weight
    along = product(x, columns)
    shared = along[:, k].sum() if padded else x.sum(0) @ bias
    squares = torch.linalg.vector_norm(x, dim=1).square().sum() - 2 * shared + len(x) * bias @ bias
    gains = (z * (along[:, :k] - bias @ weight)).sum(0).cumsum(0)
    overlap = ((z.T @ z) * (weight.T @ weight)).cumsum(0).cumsum(1).diagonal()
    return (squares - 2 * gains + overlap).sum()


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


def textbook_forms(
    k: int, form: Callable[..., Tensor] = textbook_loss
) -> dict[str, Callable[..., Tensor]]:
    return {
        ", ".join(filter(None, ["eager", name, "padded" * padded])): partial(
            form, product=product, padded=padded
        )
        for name, product in PRODUCTS.items()
        for padded in {False, k % 16 > 0}
    }


def with_compiled(forms: dict[str, Callable[..., Tensor]], race: Race) -> dict[str, Callable]:
    plain = {name: form for name, form in forms.items() if "oneDNN" not in name}
    return forms | {name.replace("eager", "compiled"): race.compiled(plain[name]) for name in plain}


def our_loss(x: Tensor, weight: Tensor) -> Tensor:
    return linear_loss(x, weight).loss


@pytest.mark.parametrize("k", [5, 16, 64])
def bench_linear_loss(race: Race, k: int) -> None:
    x = torch.randn(race.size(4096, 64), CHANNELS, device=race.device)
    weight, forms = parameter(CHANNELS, k, race=race), with_compiled(textbook_forms(k), race)
    ours = step(our_loss, x, weight)
    rivals = {
        "masked loop": {"": step(masked_loss, x, weight)},
        "textbook form": {name: step(form, x, weight) for name, form in forms.items()},
    }
    check(ours, rivals)
    work = f"`linear_loss` {len(x):,} x {CHANNELS:,}, k={k}"
    race.run(work, ours, rivals, nbytes=x.nbytes, operations=4 * k * x.numel())


@pytest.mark.parametrize("k", [5, 16, 64])
@pytest.mark.parametrize("data", ["Indian Pines", "simulated NV"])
def bench_at_the_optimum(race: Race, data: str, k: int) -> None:
    """The weights are PCA's. The residual is then small, so more latents have to be subtracted."""
    rows = indian_pines()[:: race.size(1, 50)] if "Pines" in data else nv(race.size(4096, 200))
    x = torch.tensor(rows - rows.mean(0), device=race.device)
    axes = torch.linalg.eigh(x.double().T @ x.double()).eigenvectors.flip(1)[:, :k]
    weight = axes.float().contiguous().requires_grad_()
    with torch.no_grad():
        exact = masked_errors(x.double(), x.double() @ weight.double(), weight.double())
        assert abs(linear_loss(x, weight).prefix_errors.sum() / exact - 1) < 1e-5
    forms = with_compiled(textbook_forms(k), race)
    race.run(
        f"`linear_loss` at the optimum, {data}, {len(x):,} x {x.shape[1]:,}, k={k}",
        step(our_loss, x, weight),
        {"textbook form": {name: step(form, x, weight) for name, form in forms.items()}},
        nbytes=x.nbytes,
        operations=4 * k * x.numel(),
    )


LARGE = [
    *((144_000, CHANNELS, k, "rows") for k in (5, 8, 16, 32, 64)),
    *((*shape, k, "rows") for shape in ((1_000_000, 48), (2000, 50_000)) for k in (5, 16)),
    (144_000, CHANNELS, 5, "columns"),
]


@pytest.mark.parametrize(("rows", "n", "k", "order"), LARGE)
def bench_large_loss(race: Race, rows: int, n: int, k: int, order: str) -> None:
    """The masked loop would take minutes. On a GPU the call is graphed, to leave out the host."""
    if n == CHANNELS and k > 5 and race.device.type != "cuda":
        pytest.skip("for GPUs")
    x = torch.randn(race.size(rows, rows // 200), n, device=race.device)
    x, weight = x.T.contiguous().T if order == "columns" else x, parameter(n, k, race=race)
    ours = step(our_loss, x, weight)
    forms = {name: step(form, x, weight) for name, form in textbook_forms(k).items()}
    check(ours, {"": forms})
    race.note(f"{measure.extra_megabytes(ours, race.device):.1f} MB extra")
    race.run(
        f"`linear_loss` {len(x):,} x {n:,}, k={k}" + ", column-major" * (order == "columns"),
        measure.graphed(ours) if x.is_cuda else ours,
        {"textbook form": forms, "one `x.sum()`": {"": x.sum}},
        rounds=7,
        nbytes=x.nbytes,
        operations=4 * k * x.numel(),
    )


def bench_tiny_call(race: Race) -> None:
    """The host's share. The floor is what autograd takes for the least that it can be asked."""
    x, weight = torch.randn(8, 16, device=race.device), parameter(16, 4, race=race)
    ours, theirs = step(our_loss, x, weight), step(textbook_loss, x, weight)
    check(ours, {"": {"": theirs}})

    def repeated(run: Step) -> measure.Work:
        return lambda: [run() for _ in range(100)]

    rivals = {"textbook form": theirs, "`weight.sum()`": step(torch.sum, weight)}
    timed = {name: {"": repeated(run)} for name, run in rivals.items()}
    race.run("100 calls of `linear_loss` 8 x 16, k=4", repeated(ours), timed, rounds=21)


def bench_onednn_layer(race: Race) -> None:
    if race.device.type != "cpu" or not onednn_is_faster():
        pytest.skip("for AMD processors with AVX-512")
    inputs = [parameter(*size, race=race) for size in ((480, CHANNELS), (1350, CHANNELS), (1350,))]
    upstream = torch.randn(480, 1350)
    ours, theirs = (step(f, *inputs, upstream=upstream) for f in (fast_linear, F.linear))
    rivals = {"`F.linear`": {"": theirs}}
    check(ours, rivals)
    work = "A layer through oneDNN, 480 x 1,340 to 1,350"
    race.run(work, ours, rivals, rounds=21, operations=6 * 480 * CHANNELS * 1350)


@pytest.mark.parametrize("k", [5, 16, 64])
def bench_prefix_errors(race: Race, k: int) -> None:
    rows = race.size(144_000 if race.device.type == "cuda" else 4096, 64)
    x = torch.randn(rows, CHANNELS, device=race.device)
    shapes = (rows, k), (CHANNELS, k), (CHANNELS,)
    inputs = x, *(parameter(*shape, race=race) for shape in shapes)
    ours = step(lambda *inputs: prefix_errors(*inputs).sum(), *inputs)
    forms = with_compiled(textbook_forms(k, textbook_errors), race)
    rivals = {
        "masked loop": {"": step(masked_errors, *inputs)},
        "textbook form": {name: step(form, *inputs) for name, form in forms.items()},
    }
    check(ours, rivals)
    race.note(f"{measure.extra_megabytes(ours, race.device):.1f} MB extra")
    work = f"`prefix_errors` {rows:,} x {CHANNELS:,}, k={k}"
    race.run(work, ours, rivals, nbytes=x.nbytes, operations=4 * k * x.numel())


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
    work = f"`prefix_decode` {rows:,} x {m:,}, k={k}"
    race.run(
        work, ours, rivals, rounds=21, nbytes=2 * upstream[0].nbytes, operations=7 * k * rows * m
    )
