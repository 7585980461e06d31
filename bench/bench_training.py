"""What the prefixes cost in an eager step, and the time that it takes to a held-out error."""

from collections.abc import Iterator
from functools import partial

import pytest
import torch
from tensorly.datasets import load_indian_pines
from torch import Tensor

from bench import measure
from bench.conftest import Race
from bench.steps import NV_NETWORK, Trainer
from odin_fast.data import simulate_nv
from odin_fast.functional import linear_loss
from odin_fast.nn import MLP, DendriticDecoder
from odin_fast.training.budget import has_native_bfloat16

ONE_HIDDEN = MLP((256,), "relu")


def standardised(values: object, race: Race) -> Tensor:
    x = torch.tensor(values, dtype=torch.float32, device=race.device)
    x -= x.mean(0)
    return x / x.std()


def nv_batch(rows: int, race: Race) -> Tensor:
    return standardised(simulate_nv(race.size(rows, 32)).values, race)


def assert_same_gradient(network: MLP, k: int, batch: Tensor) -> None:
    ours, theirs = (
        Trainer(method, network, k, batch).gradient() for method in ("exact", "masked loop")
    )
    assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def bench_sampled_step(race: Race, precision: str) -> None:
    bfloat16, batch = precision == "bfloat16", nv_batch(480, race)
    if bfloat16 and not has_native_bfloat16(race.device):
        pytest.skip("no native bfloat16")
    ours = Trainer("sampled", NV_NETWORK, 5, batch, bfloat16=bfloat16)
    theirs = Trainer("masked loop", NV_NETWORK, 5, batch)
    assert ours.step().item() == pytest.approx(theirs.step().item(), rel=0.05)
    race.run(
        f"NV network, batch 480, sampled, {precision}",
        ours.step,
        {"masked loop": {"": theirs.step}},
    )


def bench_exact_step(race: Race) -> None:
    batch = nv_batch(1024, race)
    assert_same_gradient(ONE_HIDDEN, 32, batch)
    ours, theirs = (Trainer(method, ONE_HIDDEN, 32, batch) for method in ("exact", "masked loop"))
    peaks = [
        [measure.extra_megabytes(t.step, race.device) for _ in range(2)][1] for t in (ours, theirs)
    ]
    race.note("{:.0f} MB against {:.0f} MB".format(*peaks))
    race.run("256 hidden, k=32, batch 1024, exact", ours.step, {"masked loop": {"": theirs.step}})


@pytest.mark.parametrize("k", [5, 16, 64])
@pytest.mark.parametrize("name", ["NV network", "256 hidden"])
def bench_beside_a_plain_autoencoder(race: Race, name: str, k: int) -> None:
    network, rows = (NV_NETWORK, 480) if name == "NV network" else (ONE_HIDDEN, 1024)
    batch = nv_batch(rows, race)
    ours, plain = (Trainer(method, network, k, batch) for method in ("sampled", "plain"))
    assert ours.step().isfinite()
    race.run(
        f"{name}, k={k}, batch {rows}, sampled",
        ours.step,
        {"plain autoencoder": {"": plain.step}},
        rounds=15,
    )


def bench_time_to_an_error(race: Race) -> None:
    """From a random start, until the summed held-out error is a given fraction of PCA's."""
    x = standardised(load_indian_pines().tensor.reshape(-1, 200), race)
    held_out, train = x[torch.randperm(len(x))].split([3000, len(x) - 3000])
    network, k, fraction = MLP((256, 128), "relu"), 6, 20 if race.quick else 0.7
    axes = torch.linalg.svd(train, full_matrices=False).Vh[:k].T
    goal = fraction * linear_loss(held_out, axes).prefix_errors.sum()

    def training(method: str) -> Iterator[Trainer]:
        trainer, order = Trainer(method, network, k, train[:256]), torch.Generator().manual_seed(0)
        for _ in range(400):
            for _ in range(25):
                trainer.step(train[torch.randint(len(train), (256,), generator=order)])
            yield trainer

    def rounds_needed(method: str) -> int:
        for rounds, trainer in enumerate(training(method), 1):
            with torch.no_grad():
                errors = DendriticDecoder(trainer.decoder, k).errors(
                    held_out, trainer.encoder(held_out)
                )
            if errors.sum() <= goal:
                return rounds
        raise AssertionError(f"{method} never reached the goal")

    def repeat(method: str) -> None:  # the same seeded run, without the pauses to validate
        for _ in zip(range(needed[method]), training(method), strict=False):
            pass

    needed = {method: rounds_needed(method) for method in ("sampled", "exact", "masked loop")}
    rivals = {
        f"{m}, {25 * needed[m]} steps": {"": partial(repeat, m)} for m in ("exact", "masked loop")
    }
    work = f"Indian Pines to {fraction}x PCA's error, sampled, {25 * needed['sampled']} steps"
    race.run(work, partial(repeat, "sampled"), rivals, rounds=3, is_long=True)
