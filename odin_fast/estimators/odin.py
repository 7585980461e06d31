"""The non-linear model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.preprocessing import Preprocessing
from odin_fast.data.rows import Rows
from odin_fast.estimators import parameters, targets
from odin_fast.estimators.anchoring import fit_anchoring
from odin_fast.estimators.codec import Codec, built, ensemble_of, with_linear_path
from odin_fast.estimators.neural import NeuralEstimator, Setup
from odin_fast.estimators.validation import Validation
from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.moments import Kind
from odin_fast.nn.objectives import Anchors, Objective, OdinObjective
from odin_fast.training.checkpoint import Progress
from odin_fast.training.loop import Verdict

# With a linear start the penalty weighs against errors relative to PCA's. On real spectra this and
# the default tether cost up to a tenth in error, and take the agreement of modes between seeds
# from 0.8 to over 0.99.
_PENALTY_STRENGTH = 6.0
_TOLERATED_MISS = 0.1  # from a random start, the share of its variance that an anchor counts as 1


@dataclass(eq=False, repr=False, kw_only=True)
class ODIN(NeuralEstimator):
    """An autoencoder whose latents come out ordered, uncorrelated and the same on every run.

    By default it starts from PCA, learns a non-linear correction, and keeps that correction only
    if held-out rows show it to be safe at every prefix.

    Args:
        n_components: the number of latents, k.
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
        scaling: divide each channel by its spread (`"channel"`) or root mean (`"poisson"`).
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
        anchor_errors_: with anchors, their held-out root mean squared errors; or, where no
            held-out row has a label, the linear start's cross-validated ones.
        q_limit_, t2_limit_: what 99% of held-out rows stay under; see `analysis.outliers`.
        history_: a dict for each validation: step, learning_rate, loss, score and errors.
        best_step_: the step whose state was kept; 0 is the start.
        stop_reason_: `"finished"`, `"plateau"`, `"diverged"` or `"interrupted"`.
    """

    _saved_attributes: ClassVar = (*NeuralEstimator._saved_attributes, "anchor_errors_")

    init: Literal["linear", "random"] = "linear"
    ensemble: bool = False
    stiefel: bool = False
    prefixes: Literal["auto", "exact", "sampled"] = "auto"
    prefix_weights: Sequence[float] | None = None
    penalty: Kind = "correlation"
    orth_weight: float = 1.0
    tether: float = 0.3
    anchors: Sequence[int] | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        parameters.check_odin(self, self._network())

    def _starts_linear(self) -> bool:
        return self.init == "linear"

    def _anchored(self) -> list[int]:
        return [] if self.anchors is None else [int(latent) for latent in self.anchors]

    def _weights(self) -> Tensor:
        given = np.ones(self.n_components) if self.prefix_weights is None else self.prefix_weights
        return torch.tensor(np.array(given, float))

    def _targets(self, y: Any, rows: Rows) -> Tensor:
        if not self._anchored():
            return super()._targets(y, rows)
        return targets.variables(y, rows, len(self._anchored()))

    def _build(self, preprocessing: Preprocessing, k: int) -> Codec:
        width, anchored = preprocessing.width, bool(self._anchored())
        make = ensemble_of if self.ensemble else built
        encoder, decoder = make(self._network(), width, k)
        if self._starts_linear() or self.stiefel:
            options = {"stiefel": bool(self.stiefel), "untied": anchored}
            encoder, decoder = with_linear_path(encoder, decoder, width, k, **options)
        return Codec(preprocessing, encoder, decoder, k, in_units=anchored)

    def _set_up(self, rows: Rows, targets: Tensor, seed: int) -> Setup:
        setup = super()._set_up(rows, targets, seed)
        encoder = setup.codec.encoder
        path = encoder.path if isinstance(encoder, CorrectedEncoder) else None
        if self._starts_linear() and path is not None:
            setup.start.configure(path)
        if not self._anchored():
            return setup
        anchoring = fit_anchoring(rows, targets, self._anchored(), setup.start)
        anchoring.configure(setup.codec, path, setup.start)
        return setup._replace(targets=anchoring.standardised(targets), anchoring=anchoring)

    def _objective(self, setup: Setup, batch_rows: float) -> Objective:
        k, guarded, anchoring = int(self.n_components), self._starts_linear(), setup.anchoring
        # From a linear start each error counts relative to that start's, so every term is near 1
        # whatever the data's range, and so is the penalty. Otherwise they are the paper's means.
        errors = (anchoring or setup.start).errors
        sizes = errors[1:].clamp(min=1e-9 * errors[0] + 1e-30)
        weights = self._weights() / (sizes if guarded else setup.start.preprocessing.width)
        sampled = self.prefixes != "exact" and not self.ensemble
        penalty = OrthogonalityPenalty(k, self.penalty, distributed=setup.rows.group.size > 1)
        anchors = None
        if anchoring:
            strength = self._weights().sum() / (anchoring.misses if guarded else _TOLERATED_MISS)
            anchors = Anchors(anchoring.mixing, strength / anchoring.labelled)
        return OdinObjective(
            setup.codec.encoder,
            DendriticDecoder(setup.codec.decoder, k, weights=weights, sampled=sampled),
            penalty,
            float(self.orth_weight) * (_PENALTY_STRENGTH if guarded else 1),
            batch_rows,
            float(self.tether) if guarded else 0,
            anchors,
        )

    def _is_worth_training(self, validation: Validation) -> bool:
        return not self._starts_linear() or validation.could_accept(self._weights())

    def _judge(self, objective: Objective, validation: Validation) -> Verdict:
        assert isinstance(objective, OdinObjective)
        judge = validation.judge_correction if self._starts_linear() else validation.judge_prefixes
        return judge(objective, self._weights())

    def _settle(self, setup: Setup, validation: Validation) -> None:
        if not self._starts_linear():
            super()._settle(setup, validation)
            setup.codec.signs[self._anchored()] = 1
        self.anchor_errors_ = np.empty(0)
        if anchoring := setup.anchoring:
            misses = validation.anchor_errors(setup.codec.encoder, anchoring.mixing)
            misses = misses.where(misses.isfinite(), anchoring.misses)
            self.anchor_errors_ = (misses.sqrt() * anchoring.scale).numpy()
            for column in (misses > 0.5).nonzero().flatten().tolist():
                message = f"the spectra hardly predict column {column} of y, so its anchor is weak"
                warnings.warn(message, stacklevel=3)

    def _record(self, progress: Progress, validation: Validation) -> None:
        super()._record(progress, validation)
        is_worse = self.prefix_errors_[-1] > 1.5 * self.pca_prefix_errors_[-1]
        if self._anchored() and progress.best_step == 0 and is_worse:
            warnings.warn(
                "no correction was better than the anchored linear start, which decodes "
                "worse than PCA; it may need more rows or epochs",
                stacklevel=3,
            )

    def _score_dtype(self, rows: Rows) -> type[np.floating[Any]]:
        """A time or a frequency may have more digits than float32."""
        return np.float64 if self._anchored() else super()._score_dtype(rows)

    def _gained_nothing(self, progress: Progress) -> bool:
        is_pca = self._starts_linear() and not self._anchored() and progress.best_step == 0
        return is_pca and progress.stop_reason != "interrupted"
