"""From rows to a `Problem`: k, the rows to use and to hold out, and their subspace."""

import math

import numpy as np
import torch

from odin_fast.fitting import counting, subspace
from odin_fast.fitting.options import Options
from odin_fast.fitting.problem import Problem
from odin_fast.fitting.sample import gathered
from odin_fast.fitting.sequence import one_at_a_time
from odin_fast.fitting.split import Split
from odin_fast.fitting.wild import odd_rows
from odin_fast.linear import pca
from odin_fast.linear.scatter import Scatter, Standardised
from odin_fast.preprocessing.completed import usable
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import MOST_SEARCHED, splitter_of

USUAL_K = 8  # to complete rows and look for wild ones with, before k is known


def prepared(rows: Rows, options: Options) -> Problem:
    """On resuming, it is the one that the checkpoint's weights were trained on."""
    searched, checkpoint = MOST_SEARCHED * options.seeks_replicates, options.checkpoint
    groups = options.samples if options.groups is None else options.groups
    splitter = splitter_of(rows, groups, options.arrangement, options.device, searched)
    split, reason = Split.of(rows, splitter, 0, 0).keeping(usable(rows)), None
    if saved := checkpoint.saved("start."):
        k = len(saved["errors"]) - 1
        split = split.keeping(~np.isin(np.arange(rows.total), saved["set_aside"]))
    elif isinstance(options.n_components, int):
        k = options.n_components
    else:
        size = options.subspace if isinstance(options.subspace, int) else rows.width
        split = _tamed(split, options, min(USUAL_K, size, rows.width, rows.total - 1)).split
        k, reason = _latents_needed(split, options)
    if isinstance(options.subspace, int) and options.subspace < k:
        raise ValueError(
            f"subspace must be at least the {k} latents needed, got {options.subspace}"
        )

    split = Split.of(split.rows, splitter, options.validation_fraction, k).keeping(split.is_kept)
    problem = _resumed(split, options) if saved else _tamed(split, options, k)
    set_aside = torch.from_numpy(np.flatnonzero(~problem.split.is_kept))
    checkpoint.keep_start(subspace.as_tensors(problem.subspace) | {"set_aside": set_aside})
    return problem._replace(reason=checkpoint.settled("reason", reason))


def _tamed(split: Split, options: Options, k: int) -> Problem:
    """Sets odd rows aside until none is left, as a very wild one hides the lesser ones."""
    while True:
        found, is_kept = (
            subspace.principal(_fitted(split, options), options, k),
            split.is_kept.copy(),
        )
        if options.sets_aside:
            odd = odd_rows(split.kept, found.components().to(options.device))
            is_kept[np.flatnonzero(is_kept)[odd]] = False
        # Where nearly all the rows are flat, that is simply what they are like.
        if not max(k, 2) <= is_kept.sum() < split.is_kept.sum():
            return Problem(options, split, found)
        split = split.keeping(is_kept)


def _resumed(split: Split, options: Options) -> Problem:
    saved = subspace.from_tensors(options.checkpoint.saved("start."), options)
    scatter = Scatter(_fitted(split, options), options.device)
    scatter.measure()
    if not math.isclose(scatter.trace, saved.trace, rel_tol=1e-5):
        raise options.checkpoint.refusal("data")
    return Problem(options, split, saved)


def _fitted(split: Split, options: Options) -> Rows:
    """The solve is judged out of fold, so it may see every row. A network needs fresh ones."""
    return split.training if options.solver == "adam" or options.starts_from_pca else split.kept


def _latents_needed(split: Split, options: Options) -> tuple[int, str | None]:
    rows, splitter = split.kept, split.splitter.among(split.is_kept)
    scatter = Standardised(Scatter(rows, options.device), options.scaling, options.remove_mean)
    if options.n_components != "auto":
        how = pca.Solving("krylov", tol=1e-3, max_passes=None, seed=0)
        return len(pca.solve_for_share(scatter, options.n_components, how).residuals), None
    count = counting.by_held_out_error(scatter, splitter, 0)
    if options.solver != "adam" and count.k > 1:
        tried = min(count.k + counting.FEWEST_LATER, len(count.errors) - 1)
        tried = min(tried, options.subspace) if isinstance(options.subspace, int) else tried
        sample = gathered(Problem(options, split, subspace.principal(rows, options, tried)))
        sequence = one_at_a_time(sample, tried, show_progress=options.show_progress)
        errors, new_shares = (
            sample.stated(sequence.given_errors, sequence.errors),
            sequence.mixing.diagonal() ** -2,
        )
        solved = np.r_[errors[:1], sequence.errors.mean(1)]
        count = counting.with_bends(count, solved, errors.numpy(), new_shares.numpy(), rows.width)
    return count.k, count.reason
