"""`odin-fast fit`."""

import contextlib
import os
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from sklearn.utils import get_tags

import odin_fast
from odin_fast.commands.inputs import (
    chosen_variables,
    ids_among,
    known_variables,
    read_spectra,
    read_weights,
)
from odin_fast.commands.outputs import (
    check_is_no_data_file,
    check_output,
    holds_more_than_an_interrupted_fit,
)
from odin_fast.commands.printing import print_calibration, print_errors, print_table
from odin_fast.commands.steps import step_from
from odin_fast.estimators.parameters import chosen_device
from odin_fast.io.known import as_classes
from odin_fast.io.reading.numbers import with_either_mark
from odin_fast.io.reading.variables import Columns
from odin_fast.ops import backend
from odin_fast.preprocessing.running import repairs
from odin_fast.rows.group import Group
from odin_fast.rows.spectra import Spectra, axis_difference

_MODELS = {
    "odin": "ODIN",
    "polca": "POLCA",
    "autoencoder": "Autoencoder",
    "vae": "BetaVAE",
    "linear": "LinearODIN",
    "predict": "ODINRegressor",
}
_APPLIES_TO = {
    **dict.fromkeys(("epochs", "remove_mean"), _MODELS.keys() - {"linear", "predict"}),
    **dict.fromkeys(("solver", "start_from", "given", "weights"), frozenset({"linear", "odin"})),
    "anchor": {"odin"},
    "exclude": {"predict"},
    "linear_decoder": {"polca"},
    **dict.fromkeys(("beta", "dendritic"), frozenset({"vae"})),
}


def run(options: Namespace) -> int:
    model = _estimator(options)
    chosen_device(options.device)  # a mistake in it should not have to wait for the reading
    how: dict[str, Any] = {"arrangement": "unordered" if options.unordered else None}
    if options.start_from:
        how["start_from"] = odin_fast.load(options.start_from)
    checkpoint = Path(f"{options.output}.checkpoint")
    with _process_group(options.device) as group, _quiet_unless(group.rank == 0):
        if group.rank == 0:
            inputs = [*options.data, options.meta, _noise_file(options), options.start_from]
            for output in (options.output, *[checkpoint] * (not _is_direct(options))):
                check_output(output, inputs)
            check_is_no_data_file(options.output)
        takes_gaps = get_tags(model).input_tags.allow_nan
        spectra = read_spectra(options, model.preprocessing or (), takes_gaps=takes_gaps)
        model.set_params(scaling=_scaling(options, spectra))
        if (weights := read_weights(options, spectra)) is not None:
            how["weights"] = Spectra(weights).shard(group.rank, group.size).values
        spectra = replace(spectra, labels=_variables(options, spectra))
        spectra = spectra.shard(group.rank, group.size)
        if options.given:
            how["given"] = {name: spectra.labels[name] for name in options.given}
        how["groups"] = spectra.labels.get(options.groups)
        y = {name: spectra.labels[name] for name in _supervising(options)}
        started = time.perf_counter()
        if options.predict:
            model = _predictor(options, model, y)
            print_calibration(model.fit(spectra, y, exclude=options.exclude, **how))
        elif options.linear:
            model.fit(spectra, **how)
            shares = [
                [j + 1, f"{share:.4%}"] for j, share in enumerate(model.explained_variance_ratio_)
            ]
            print_table(["latent", "variance"], shares)
        else:
            if options.resume:
                print(
                    "Resuming."
                    if checkpoint.exists()
                    else "There is no checkpoint, so starting anew."
                )
            model.fit(spectra, y, checkpoint=checkpoint, resume=options.resume, **how)
            print_errors(model)
            for j, name in enumerate(options.anchor or ()):
                print(f"Latent {j + 1} gives {name}, to ±{model.anchor_errors_[j]:.2g} held out.")
        if model.repairs_:
            print(repairs(model.repairs_))
        if model.n_components_reason_ and not options.predict:
            print(f"Chose k = {model.n_components_}. {model.n_components_reason_}")
        is_interrupted = getattr(model, "stop_reason_", None) == "interrupted"
        is_saved = not (is_interrupted and holds_more_than_an_interrupted_fit(options.output))
        if group.rank == 0 and is_saved:
            model.save(options.output)
        if options.linear:
            kernels = backend.kernels(chosen_device(options.device)).name
            print(f"Solver: {model.solver}, on the {kernels} kernels.")
        elif not options.predict:
            print(f"Stepper: {model.stepper_}.")
        if is_saved:
            print(f"Saved {options.output} after {time.perf_counter() - started:.1f} s.")
        else:
            print(f"The fit was interrupted, so {options.output} was left as it was.")
        if is_interrupted:
            has_checkpoint = len(model.history_) > 2  # more than the start and the cut round
            print(
                "Run the same command with --resume to carry on."
                if has_checkpoint
                else "That was before the first checkpoint, so another run will start anew."
            )
            return 130
        if group.rank == 0 and not _is_direct(options):
            checkpoint.unlink(missing_ok=True)
    return 0


def _estimator(options: Namespace) -> Any:
    kind = "linear" if options.linear else "predict" if options.predict else options.model or "odin"
    chosen = f"--{kind}" if _is_direct(options) else f"--model {kind}"
    k: Any = options.k if options.k is not None else "auto" if options.predict else 5
    for name, kinds in _APPLIES_TO.items():
        value = getattr(options, name)
        if value is not None and value is not False and kind not in kinds:
            raise ValueError(f"--{name.replace('_', '-')} does not apply with {chosen}")
    if _is_direct(options) and options.resume and options.output.exists():
        raise ValueError(
            f"this fit keeps no checkpoint, so --resume would replace {options.output}; "
            "leave it out to do that"
        )
    if options.meta and not (_supervising(options) or options.groups or options.given):
        raise ValueError(
            "--meta needs --given, --anchor, --predict, --classes or --groups, to name a column"
        )
    may_be_classes = set(options.given or options.predict or ())
    if kind != "polca" and not set(options.classes or ()) <= may_be_classes:
        raise ValueError(
            f"--classes does not apply with {chosen}, unless it names a --given or a --predict"
        )
    if len(set(options.anchor or ())) < len(options.anchor or ()):
        raise ValueError("--anchor names a variable twice")
    if options.anchor and (k == "auto" or len(options.anchor) > k):
        raise ValueError(f"there are {len(options.anchor)} anchors, but -k is {k}")
    model = getattr(odin_fast, _MODELS[kind])(k, random_state=options.seed, device=options.device)
    given = {
        **{name: getattr(options, name) for name in _APPLIES_TO if name in model.get_params()},
        "preprocessing": [step_from(text) for text in options.preprocess] or None,
        "limit_level": options.limit_level,
        "anchors": list(range(len(options.anchor))) if options.anchor else None,
        "classification_weight": 1.0 if options.classes and kind == "polca" else None,
    }
    return model.set_params(**{name: value for name, value in given.items() if value is not None})


def _predictor(options: Namespace, regressor: Any, y: Columns) -> Any:
    """A classifier for text, and for numbers that are said to be classes."""
    classes = [
        n for n, column in y.items() if column.dtype == object or n in (options.classes or ())
    ]
    for name in set(classes) - set(options.classes or ()):
        cells = [cell for cell in dict.fromkeys(y[name]) if isinstance(cell, str)]
        texts = [cell for cell in cells if with_either_mark(cell) is None]
        if 0 < 2 * len(texts) < len(cells):
            raise ValueError(
                f"{name!r} holds numbers, but also {texts[0]!r}; leave a cell empty where the "
                f"value is unknown, or add --classes {shlex.quote(name)} if they are classes"
            )
    if classes and len(y) > 1:
        raise ValueError(f"{classes[0]!r} holds classes, which need a model of their own")
    return odin_fast.ODINClassifier(**regressor.get_params()) if classes else regressor


def _is_direct(options: Namespace) -> bool:
    """With no training, and so no checkpoint."""
    return bool(options.linear or options.predict)


def _noise_file(options: Namespace) -> Path | None:
    return None if options.scaling in (None, "channel", "poisson") else Path(options.scaling)


def _scaling(options: Namespace, spectra: Spectra) -> Any:
    path = _noise_file(options)
    if path is None:
        return options.scaling
    if not path.exists():
        raise ValueError(f"--scaling must be channel, poisson or a file, and there is no {path}")
    noise = odin_fast.read(path, decimal=options.decimal, encoding=options.encoding)
    if 1 not in noise.values.shape:
        raise ValueError(f"{path} must hold one noise level for each channel, but it is {noise}")
    is_alike = noise.values.shape == (1, spectra.values.shape[1])
    if is_alike and (difference := axis_difference(spectra.axis, noise.axis)):
        raise ValueError(f"the axis in {path} differs from the data's: {difference}")
    return np.ravel(noise.values[:])


def _supervising(options: Namespace) -> list[str]:
    return options.anchor or options.predict or (not options.given and options.classes) or []


def _variables(options: Namespace, spectra: Spectra) -> Columns:
    given, classes = options.given or [], options.classes or []
    names = [*_supervising(options), *given, *[options.groups] * bool(options.groups)]
    quantities = set(options.anchor or options.predict or ()) - set(classes)
    known = known_variables(options, spectra, quantities.__contains__) if names else {}
    chosen = chosen_variables(names, known, spectra, options.meta)
    numbered = [name for name in given or options.predict or () if name in classes]
    ids = ids_among(spectra, known)
    return ids | chosen | {name: as_classes(chosen[name]) for name in numbered}


@contextlib.contextmanager
def _process_group(device: str) -> Iterator[Group]:
    """Joins the job that torchrun describes in the environment, if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Group()
        return
    dist.init_process_group("nccl" if _claim_a_gpu(device) else "gloo")
    yield Group.current()
    dist.destroy_process_group()  # not after an error, when it could wait on a rank that is gone


def _claim_a_gpu(device: str) -> bool:
    """Makes this rank's GPU current, if it uses one. Says whether no other rank has the same, as
    NCCL refuses ranks that share."""
    chosen = chosen_device(device)
    if chosen.type == "cpu":
        return False
    cards = [chosen.index] if ":" in device else range(torch.cuda.device_count())
    torch.cuda.set_device(cards[int(os.environ.get("LOCAL_RANK", 0)) % len(cards)])
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= len(cards)


def _quiet_unless(speaks: bool) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if speaks else contextlib.redirect_stdout(None)
