"""The non-linear model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.estimators import parameters
from odin_fast.estimators.neural import NeuralEstimator
from odin_fast.fitting import gradient, judges, odin, targets
from odin_fast.fitting.anchors import Anchoring, fit_anchoring, plain_units
from odin_fast.fitting.safety import SafetyRule
from odin_fast.fitting.start import Start, on_all_rows, start_of
from odin_fast.model.codec import Codec, built, correcting, ensemble_of, seeded
from odin_fast.nn.moments import Kind
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training.loop import Callback


@dataclass(eq=False, repr=False, kw_only=True)
class ODIN(NeuralEstimator):
    """An autoencoder whose latents come out ordered, uncorrelated and the same on every run.

    By default it starts from PCA, learns a non-linear correction, and keeps that correction only
    if held-out rows show it to be safe at every prefix.

    Args:
        n_components: the number of latents, k; or a fraction, for as many as PCA needs in order to
            explain that share of the variance.
        network: `MLP(...)` (the default), `Conv(...)`, or your own (encoder, decoder) modules.
        init: `"linear"` corrects PCA; `"random"` trains the bare network, as the paper does.
        subspace: train within this many leading linear components, or None for all channels.
            `"auto"` chooses 32 to 256 for an MLP with a linear start, and otherwise None.
        ensemble: one decoder for each prefix, instead of a shared one.
        stiefel: also train the linear path, keeping it orthonormal.
        prefixes: `"exact"` decodes every prefix; `"sampled"` one a row, which is unbiased.
            `"auto"` samples, except for an ensemble.
        prefix_weights: k weights on the prefixes; 0 leaves one out. With a linear start they
            apply to each error divided by PCA's, so weak latents count as much as strong ones.
        penalty, orth_weight: the kind of `OrthogonalityPenalty`, and its weight.
        tether: with a linear start, the charge on moving the latents away from PCA's. Less gives
            lower errors, and less agreement between seeds.
        anchors: the latents, counting from 0, that the columns of `fit`'s `y` supervise. They come
            out in their variables' units, and the other latents order what is left.
        scaling: divide each channel by its spread (`"channel"`), its root mean (`"poisson"`), or
            its entry in an array of noise levels, as standard deviations.
        remove_mean: subtract each spectrum's own mean first.
        epochs: passes over the data; by default 500, or 2,000 steps if that is less.
        batch_size, learning_rate: for Adam. The batch is shared out among the ranks.
        schedule: `"cosine"`, or `"step"`, which halves the rate four times and stops on a plateau.
        validation_fraction: the share held out, in contiguous blocks and up to 32,768 rows.
            With 0 the training rows judge the model, so nothing guards against overfitting.
        precision: `"auto"` uses bfloat16 for large networks, where the hardware has it.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on all ranks' `X` together.
        verbose: show a progress bar; None does so only in a terminal or notebook.

    Attributes:
        prefix_errors_, pca_prefix_errors_: (k,) held-out mean squared errors, after `scaling`.
        explained_variance_ratio_: (k,) the share of the held-out variance that each latent adds.
        anchor_errors_: with anchors, their held-out root mean squared errors; or, where no
            held-out row has a label, the linear start's cross-validated ones.
        q_limit_, t2_limit_: what 99% of held-out rows stay under; see `analysis.outliers`.
        history_: a dict for each validation: step, learning_rate, loss, score and errors.
        best_step_: the step whose state was kept; 0 is the start.
        stop_reason_: `"finished"`, `"plateau"`, `"diverged"`, `"interrupted"`, or `"stopped"` by
            the callback.
        stepper_: what took the steps, such as `"native, on the avx2 kernels"`. Its first word is
            `native`, `graphed`, `eager` or `none`.
    """

    init: Literal["linear", "random"] = "linear"
    ensemble: bool = False
    stiefel: bool = False
    prefixes: Literal["auto", "exact", "sampled"] = "auto"
    prefix_weights: Sequence[float] | None = None
    penalty: Kind = "correlation"
    orth_weight: float = 1.0
    tether: float = 0.3
    anchors: Sequence[int] | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        callback: Callback | None = None,
    ) -> Self:
        """Fits to raw values: an array, memory map, DataFrame, HDF5 data set or `read(...)`.

        Ctrl-C stops the training and keeps the best state so far.

        Args:
            y: the anchors' variables, with NaN where unknown. Without anchors it is ignored.
            checkpoint: a file to keep the run's state in.
            resume: carry on from that file if it exists, to the same model as an unbroken run.
            callback: called after each validation with its entry of `history_`. If it returns
                True, the training stops there and keeps the best state so far.
        """
        parameters.check_shared(self, self._network())
        parameters.check_odin(self, self._network())
        is_corrected, anchored = self.init == "linear", self._anchored()
        with self._running(X, checkpoint, resume, callback) as run:
            known = targets.variables(y, run.rows, len(anchored)) if anchored else None
            start = start_of(run, is_corrected=is_corrected, with_targets=bool(anchored))
            anchoring = None
            if known is not None:
                anchoring = fit_anchoring(run.training, known, anchored, start, run.device)
                known = anchoring.standardised(known)
            problem = gradient.prepare(run, start, known)

            codec = self._codec(start.width, run.k, run.seed, start, anchoring)
            objective, weights = self._objective(codec, start, anchoring), self._weights(run.k)
            if is_corrected:
                rule = SafetyRule(problem.held_out, start, codec, objective, weights)
                outcome = gradient.descend(problem, objective, rule.judge, rule.could_accept())
            else:
                judge = partial(judges.by_prefixes, problem.held_out, codec, objective, weights)
                outcome = gradient.descend(problem, objective, judge)
                codec = gradient.with_upward_modes(problem, codec, leave=anchored)
            misses = anchoring and anchoring.held_out_misses(problem.held_out, codec)

            model, progress = gradient.finish(problem, codec), outcome.progress
            is_pca = is_corrected and not anchored and progress.best_step == 0
            if is_pca and progress.stop_reason != "interrupted":  # then no row need be held back
                start = on_all_rows(run, start)
                codec = self._codec(start.width, run.k, run.seed, start)
                model = gradient.refitted(problem, model, start, codec)
            self._adopt(problem, model, outcome)
            self._adopt_anchors(anchoring, misses)
        return self

    def _anchored(self) -> list[int]:
        return [] if self.anchors is None else [int(latent) for latent in self.anchors]

    def _weights(self, k: int) -> Tensor:
        given = np.ones(k) if self.prefix_weights is None else self.prefix_weights
        return torch.tensor(np.array(given, float))

    def _codec(
        self,
        width: int,
        k: int,
        seed: int,
        start: Start | None = None,
        anchoring: Anchoring | None = None,
    ) -> Codec:
        network, stiefel, is_anchored = self._network(), bool(self.stiefel), bool(self._anchored())
        with seeded(network, seed):
            pair = (ensemble_of if self.ensemble else built)(network, width, k)
            if start and self.init == "linear":
                pair = correcting(odin.path_from(start, anchoring, stiefel=stiefel), *pair)
            elif stiefel or self.init == "linear":
                path = odin.bare_path(width, k, stiefel=stiefel, is_anchored=is_anchored)
                pair = correcting(path, *pair)
        units = anchoring.units() if anchoring else plain_units(k) if is_anchored else None
        return Codec.untrained(*pair, k, units)

    def _objective(self, codec: Codec, start: Start, anchoring: Anchoring | None) -> OdinObjective:
        return odin.objective(
            codec,
            start,
            anchoring,
            self._weights(len(codec.signs)),
            is_corrected=self.init == "linear",
            sampled=self.prefixes != "exact" and not self.ensemble,
            penalty=self.penalty,
            orth_weight=float(self.orth_weight),
            tether=float(self.tether),
        )

    def _adopt_anchors(self, anchoring: Anchoring | None, misses: Tensor | None) -> None:
        self.anchor_errors_ = np.empty(0)
        if anchoring is None or misses is None:
            return
        self.anchor_errors_ = (misses.sqrt() * anchoring.scale).numpy()
        for column in (misses > 0.5).nonzero().flatten().tolist():
            message = f"the spectra hardly predict column {column} of y, so its anchor is weak"
            warnings.warn(message, stacklevel=3)
        if self.best_step_ == 0 and self.prefix_errors_[-1] > 1.5 * self.pca_prefix_errors_[-1]:
            warnings.warn(
                "no correction was better than the anchored linear start, which decodes "
                "worse than PCA; it may need more rows or epochs",
                stacklevel=3,
            )
