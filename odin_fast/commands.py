"""What each `odin-fast` command does. Each returns its exit status."""

import contextlib
import os
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import odin_fast
from odin_fast.data import scores, simulate_nv
from odin_fast.data.files import check_writable
from odin_fast.data.group import Group
from odin_fast.data.spectra import Spectra
from odin_fast.ops import backend


def info(_: Namespace) -> int:
    print(f"odin_fast {odin_fast.__version__}, torch {torch.__version__}")
    print(
        f"cpu backend: {backend.describe(torch.device('cpu'))}, {torch.get_num_threads()} threads"
    )
    for index in range(torch.cuda.device_count()):
        name = backend.describe(torch.device("cuda", index))
        print(f"cuda:{index} backend: {name}, on {torch.cuda.get_device_name(index)}")
    if not torch.cuda.is_available():
        print("cuda backend: none, as torch sees no GPU")
    return 0


def demo(_: Namespace) -> int:
    data = simulate_nv()
    print(f"Simulated NV-diamond photoluminescence: {Spectra(data.values, data.axis)} nm")
    print("Training ODIN, which sees only the spectra.", flush=True)
    model = odin_fast.ODIN(5, epochs=30, random_state=0).fit(data.values)
    _print_errors(model)

    known = {
        "intensity": data.intensity,
        "temperature": data.temperature,
        "fibre drift": data.drift,
    }
    latents = model.transform(data.values)
    strength = np.abs(np.corrcoef([*known.values(), *latents.T]))[len(known) :, : len(known)]
    print("\nEach latent's absolute correlation with what the simulator varied:")
    _print_table(
        ["latent", *known], [[j + 1, *(f"{r:.2f}" for r in row)] for j, row in enumerate(strength)]
    )
    print()
    for name, column in zip(known, strength.T, strict=True):
        print(f"Latent {column.argmax() + 1} follows {name} (|r| = {column.max():.2f}).")
    return 0


def fit(options: Namespace) -> int:
    model = _estimator(options)
    checkpoint = Path(f"{options.output}.checkpoint")
    with _process_group(options.device) as group, _quiet_unless(group.rank == 0):
        if group.rank == 0:
            _check_output(options.output, options.data)
        spectra = _read(options).shard(group.rank, group.size)
        started = time.perf_counter()
        if options.linear:
            model.fit(spectra)
            shares = [
                [j + 1, f"{share:.4%}"] for j, share in enumerate(model.explained_variance_ratio_)
            ]
            _print_table(["latent", "variance"], shares)
        else:
            if options.resume:
                print(
                    "Resuming."
                    if checkpoint.exists()
                    else "There is no checkpoint, so starting anew."
                )
            model.fit(spectra, checkpoint=checkpoint, resume=options.resume)
            _print_errors(model)
        if group.rank == 0:
            model.save(options.output)
        elapsed, kernels = time.perf_counter() - started, backend.kernels(model._device()).name
        print(f"Saved {options.output} after {elapsed:.1f} s on the {kernels} kernels.")
        if getattr(model, "stop_reason_", None) == "interrupted":
            print("Run the same command with --resume to carry on.")
            return 130
        if group.rank == 0 and not options.linear:
            checkpoint.unlink(missing_ok=True)
    return 0


def transform(options: Namespace) -> int:
    if options.output.suffix.lower() not in scores.SUFFIXES:
        raise ValueError(f"the output must end in .csv or .npy, got {options.output}")
    if int(os.environ.get("RANK", 0)) > 0:
        return 0
    _check_output(options.output, [options.model, *options.data])
    model, spectra = odin_fast.load(options.model), _read(options)
    if (width := spectra.values.shape[1]) != model.n_features_in_:
        raise ValueError(f"the data has {width} channels, but the model has {model.n_features_in_}")
    scores.write_scores(options.output, model._score_blocks(spectra), len(spectra), spectra.labels)
    print(f"Wrote {len(spectra):,} x {model.n_components_} scores to {options.output}.")
    return 0


def _estimator(options: Namespace) -> Any:
    shared = {"n_components": options.k, "random_state": options.seed, "device": options.device}
    training = {name: getattr(options, name) for name in ("epochs", "scaling", "remove_mean")}
    if not options.linear:
        if options.solver:
            raise ValueError("--solver needs --linear")
        return odin_fast.ODIN(**shared, **training)
    if given := [name for name, value in training.items() if value]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not apply with --linear")
    return odin_fast.LinearODIN(**shared, solver=options.solver or "krylov")


def _read(options: Namespace) -> Spectra:
    names = "layout", "key", "header", "skip_rows", "decimal", "encoding", "drop_bad_rows"
    labels = [int(label) if label.isdecimal() else label for label in options.label]
    spectra = odin_fast.read(options.data, labels=labels, **{n: getattr(options, n) for n in names})
    print(f"Read {spectra}.", flush=True)
    return spectra


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"the output {output} is also an input, and would be lost")
    check_writable(output)


@contextlib.contextmanager
def _process_group(device: str) -> Iterator[Group]:
    """Joins the job that torchrun describes in the environment, if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Group()
        return
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    yield Group.current()
    dist.destroy_process_group()  # not after an error, when it could wait on a rank that is gone


def _quiet_unless(speaks: bool) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if speaks else contextlib.redirect_stdout(None)


def _print_errors(model: Any) -> None:
    pairs = enumerate(zip(model.prefix_errors_, model.pca_prefix_errors_, strict=True), 1)
    print("\nHeld-out mean squared error:")
    rows = [
        [j, f"{ours:.5g}", f"{pca:.5g}", f"{ours / pca:.2f}" if pca else ""]
        for j, (ours, pca) in pairs
    ]
    _print_table(["latents", "ODIN", "PCA", "ratio"], rows)
    if model.best_step_ == 0:
        print("No correction was safely better than PCA, so the model is PCA.")


def _print_table(header: list[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, *rows):
        print("".join(f"{cell:>13}" for cell in row))
