"""The non-linear model."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.splitter import Arrangement
from odin_fast.estimators import parameters
from odin_fast.estimators.base import Estimator
from odin_fast.estimators.neural import NeuralEstimator
from odin_fast.fitting import counting, gradient, judges, odin, ridge, targets
from odin_fast.fitting.anchors import Anchoring, fit_anchoring, plain_units
from odin_fast.fitting.decoders import Kept, keep_the_best
from odin_fast.fitting.gradient import Problem
from odin_fast.fitting.run import Run
from odin_fast.fitting.safety import SafetyRule
from odin_fast.fitting.start import Start, of_all_rows, start_of
from odin_fast.model import file
from odin_fast.model.codec import Codec, built, correcting, ensemble_of, seeded
from odin_fast.nn.moments import Kind
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training.loop import Callback, Outcome


@dataclass(eq=False, repr=False, kw_only=True)
class ODIN(NeuralEstimator):
    """A non-linear counterpart of PCA: an autoencoder whose latents come out in order.

    An encoder turns each spectrum into k numbers, its latents, which are like PCA's scores. A
    decoder turns any prefix of them (the first one, the first two, ...) back into a spectrum. The
    latents are nearly uncorrelated, and nearly the same from every seed.

    By default it starts from PCA, trains a non-linear correction, and also solves a regression as
    each prefix's decoder. It holds some rows out of the training, and each prefix keeps the best
    decoder that those show to be safe: no worse than PCA, to within 3%.

    Args:
        n_components: the number of latents, k; or a fraction, for as many as PCA needs in order to
            explain that share of the variance; or `"auto"`, to go by the held-out error.
        solver: `"ridge"` solves the decoders on the linear latents, with no training and no seed.
            `"adam"` only trains. `"auto"` does both, unless you give a `network`, an `ensemble` or
            a random `init`: those keep their trained decoders.
        preprocessing: steps from `odin_fast.preprocessing`, which every method then applies.
        network: `MLP(...)` (the default), `Conv(...)`, or your own (encoder, decoder) modules.
        init: `"linear"` corrects PCA; `"random"` trains the bare network, as the paper does.
        subspace: train within this many leading principal components, or None for all channels.
            `"auto"` chooses 32 to 256 for an MLP with `init="linear"`, and otherwise None.
        ensemble: one decoder for each prefix, instead of a shared one.
        stiefel: also train the linear part, which starts as PCA's axes, keeping it orthonormal.
        prefixes: in training, `"exact"` decodes every prefix, and `"sampled"` a random one for each
            row, which is unbiased; a heavily weighted prefix is drawn more often. `"auto"` samples,
            except for an ensemble or a decoder with batch normalisation.
        prefix_weights: k weights on the prefixes; 0 leaves one out. With a linear start they
            apply to each error divided by PCA's, so weak latents count as much as strong ones.
        penalty, orth_weight: the kind and weight of the `OrthogonalityPenalty` on pairs of latents.
        tether: with a linear start, the charge on moving the latents away from PCA's. Less gives
            lower errors, and less agreement between seeds.
        anchors: the latents, counting from 0, that the columns of `fit`'s `y` supervise. They come
            out in their variables' units, and the other latents order what is left.
        scaling: divide each channel by its standard deviation (`"channel"`), the root of its mean
            (`"poisson"`), or its entry in an array of noise levels, as standard deviations.
        remove_mean: subtract each spectrum's own mean first.
        epochs: passes over the data; by default 500, or 2,000 steps if that is less.
        batch_size, learning_rate: for the Adam optimiser. Several processes share out each batch.
        weight_decay: each step shrinks the networks' weights by this times the learning rate.
            It helps a large network on few rows, and makes it forget its random start.
        schedule: how the rate falls: `"cosine"`, or `"step"`, which halves it four times and stops
            on a plateau.
        validation_fraction: the share held out, up to 32,768 rows; `fit` says how it is chosen.
            With 0 the training rows judge the model, so nothing guards against overfitting.
        limit_level: the share of ordinary spectra that should stay under each outlier limit.
        precision: `"auto"` uses bfloat16 for large networks, where the hardware has it.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on the `X` of all its processes together.
        random_state: the seed, for a repeatable fit.
        verbose: show a progress bar; None does so only in a terminal or notebook.

    Attributes:
        prefix_errors_, pca_prefix_errors_: (k,) held-out mean squared errors, after `scaling`.
        axis_, axis_unit_: the input's spectral axis and its unit, or None.
        preprocessed_axis_: the axis that `preprocessing` leaves, and that decoded spectra are on.
        repairs_: how many of the training values `FillGaps` and `Despike` changed.
        decoders_: for each prefix, `"ridge"`, `"network"` or `"linear"`.
        n_components_reason_: why `"auto"` chose as it did; otherwise None.
        explained_variance_ratio_: (k,) the share of the held-out variance that each latent adds.
        anchor_errors_: with anchors, their root mean squared errors on a stretch of rows that the
            fit did not see: the linear start's, times what training gains on the held-out rows.
        q_limit_, t2_limit_: the outlier limits, from the held-out rows; see `analysis.outliers`.
        history_: a dict for each validation: step, learning_rate, loss, score, and the network's
            errors. A validation measures the held-out rows, every so many steps of training.
        best_step_: the step whose latents and network were kept; 0 is the start.
        stop_reason_: `"finished"`, `"plateau"`, `"diverged"`, `"interrupted"`, or `"stopped"` by
            the callback.
        stepper_: what took the steps, such as `"native, on the avx2 kernels"`. Its first word is
            `native`, `graphed`, `eager` or `none`.

    Example:
        >>> from odin_fast import ODIN, data
        >>> x = data.simulate_nv(300).values[:, ::10]
        >>> model = ODIN(n_components=2, epochs=5, random_state=0).fit(x)
        >>> model.transform(x).shape
        (300, 2)
        >>> print(model.prefix_errors_[-1] < model.pca_prefix_errors_[-1])
        True
    """

    solver: Literal["auto", "ridge", "adam"] = "auto"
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
        groups: ArrayLike | None = None,
        arrangement: Arrangement = None,
        start_from: Estimator | None = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        callback: Callback | None = None,
    ) -> Self:
        """Fits to raw values: an array, cube, memory map, DataFrame, HDF5 data set or `read(...)`.

        Ctrl-C stops the training and keeps the best state so far.

        Args:
            y: the anchors' variables, with NaN where unknown. Without anchors it is ignored.
            groups: a label for each row, such as its sample or batch. A group is held out whole.
                Near-identical rows count as a group in any case.
            arrangement: `"series"` holds out runs of neighbouring rows; `"unordered"`, rows that do
                not depend on their order; and an image's `(height, width)`, tiles. By default a
                cube or a map is an image, and all else a series.
            start_from: an earlier model. Its signs are kept, and training starts from its weights
                if its networks have the same shape and are still safe.
            checkpoint: a file to keep the run's state in.
            resume: carry on from that file if it exists, to the same model as an unbroken run.
            callback: called after each validation with its entry of `history_`. If it returns
                True, the training stops there and keeps the best state so far.
        """
        parameters.check_shared(self, self._network())
        parameters.check_odin(self, self._network())
        is_corrected, anchored = self.init == "linear", self._anchored()
        with self._running(X, groups, arrangement, checkpoint, resume, callback, start_from) as run:
            is_regressed = self._uses_ridge(run) or bool(anchored)
            known = targets.variables(y, run.rows, len(anchored)) if anchored else None
            start = start_of(run, is_corrected=is_corrected, is_regressed=is_regressed)
            anchoring = None
            if known is not None:
                splitter = run.splitter.of(run.training)
                anchoring = fit_anchoring(
                    run.training, splitter, known, anchored, start, run.device
                )
                known = anchoring.standardised(known)
            problem = gradient.prepare(run, start, known)

            train = self._from_linear_start if is_corrected else self._from_random_start
            (model, errors, is_trained), outcome = train(problem, anchoring)
            model = run.earlier.signed(model, leave=anchored) if run.earlier else model
            self._adopt(problem, model, outcome, errors, is_trained=is_trained)
            self.decoders_ = model.codec.decoder_names()
            self._adopt_anchors(problem, anchoring)
        return self

    def _from_linear_start(
        self, problem: Problem, anchoring: Anchoring | None
    ) -> tuple[Kept, Outcome]:
        """Trains a correction, solves the decoders, and keeps what is safe."""
        run, start = problem.run, problem.start

        def untrained(start: Start) -> Codec:
            return self._codec(start.width, run.k, run.seed, start, anchoring)

        codec = untrained(start)
        objective = self._objective(codec, start, anchoring)
        rule = SafetyRule(problem.held_out, start, codec, objective, self._weights(run.k))
        trains = self.solver != "ridge" and rule.could_accept()
        is_warm = trains and odin.starts_from_earlier(run, codec, rule)
        outcome = gradient.descend(problem, objective, rule.judge, trains)
        progress, with_ridge = outcome.progress, self._uses_ridge(run)
        # So slight a gain is not worth latents that depend on the seed.
        is_slight = with_ridge and not anchoring and progress.best_score > 0.99
        kept = keep_the_best(
            problem,
            rule,
            codec if (is_warm or progress.best_step > 0) and not is_slight else None,
            untrained,
            with_ridge=with_ridge,
            may_refit=not anchoring and progress.stop_reason != "interrupted",
        )
        return kept, outcome

    def _from_random_start(
        self, problem: Problem, anchoring: Anchoring | None
    ) -> tuple[Kept, Outcome]:
        run, start = problem.run, problem.start
        codec = self._codec(start.width, run.k, run.seed, start, anchoring)
        objective = self._objective(codec, start, anchoring)
        odin.starts_from_earlier(run, codec, rule=None)
        judge = partial(
            judges.by_prefixes, problem.held_out, codec, objective, self._weights(run.k)
        )
        outcome = gradient.descend(problem, objective, judge)
        codec = gradient.with_upward_modes(problem, codec, leave=self._anchored())
        return Kept(gradient.finish(problem, codec), None, is_trained=True), outcome

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        if "decoders_" not in saved.attributes:  # version 1 had one decoder for all prefixes
            is_linear = self.init == "linear" and self.best_step_ == 0
            self.decoders_ = ["linear" if is_linear else "network"] * self.n_components_

    def _uses_ridge(self, run: Run) -> bool:
        if run.checkpoint.is_from_before_ridge and self.solver == "ridge":
            raise run.checkpoint.refusal("solver")
        is_default = self.network is None and self.init == "linear" and not self.ensemble
        return self.solver != "adam" and is_default and not run.checkpoint.is_from_before_ridge

    def _fewer(self, run: Run, linear: counting.Count) -> counting.Count:
        can_bend = self._uses_ridge(run) and run.splitter.n_places > ridge.FEWEST_PLACES
        if linear.k == 1 or not can_bend:
            return linear
        run = replace(run, k=min(linear.k + counting.FEWEST_LATER, len(linear.errors) - 1))
        start = of_all_rows(run)
        codec = gradient.for_use(self._codec(start.width, run.k, 0, start), run.device)
        gains = ridge.solve(run.rows, run.splitter, start, codec).gains * start.affine.unit**2
        return counting.with_bent_decoders(linear, gains.numpy(), run.rows.width)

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

    def _adopt_anchors(self, problem: Problem, anchoring: Anchoring | None) -> None:
        self.anchor_errors_ = np.empty(0)
        if anchoring is None:
            return
        codec = copy.deepcopy(self._fitted.codec).to(problem.run.device)
        misses = anchoring.held_out_misses(problem.held_out, codec)
        self.anchor_errors_ = (misses.sqrt() * anchoring.scale).numpy()
        for column in (misses > 0.5).nonzero().flatten().tolist():
            message = f"the spectra hardly predict column {column} of y, so its anchor is weak"
            warnings.warn(message, stacklevel=3)
        is_linear = self.best_step_ == 0 and self.decoders_[-1] == "linear"
        if is_linear and self.prefix_errors_[-1] > 1.5 * self.pca_prefix_errors_[-1]:
            warnings.warn(
                "no correction was better than the anchored linear start, which decodes "
                "worse than PCA; it may need more rows or epochs",
                stacklevel=3,
            )
