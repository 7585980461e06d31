"""The non-linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from odin_fast.estimators import gaps, parameters
from odin_fast.estimators.base import Estimator
from odin_fast.estimators.neural import NeuralEstimator
from odin_fast.estimators.samples import paired
from odin_fast.fitting import targets
from odin_fast.fitting.earlier import signed_like
from odin_fast.fitting.joint import fit_networks
from odin_fast.fitting.odin import ENCODER_STEPS, fit_odin
from odin_fast.io.files import PathLike
from odin_fast.model.codec import Pair, bare_path, odin_networks
from odin_fast.nn import MLP
from odin_fast.nn.moments import Kind
from odin_fast.rows.splitter import Arrangement
from odin_fast.training.loop import Callback

# Setting any of these asks for the training, or it would be ignored on few rows.
_OF_TRAINING = (
    *("network", "stiefel", "prefixes", "prefix_weights", "penalty", "orth_weight", "tether"),
    *("anchors", "epochs", "batch_size", "learning_rate", "weight_decay", "schedule", "precision"),
)


@dataclass(eq=False, repr=False, kw_only=True)
class ODIN(NeuralEstimator):
    """A non-linear counterpart of PCA: an autoencoder whose latents come out in order.

    An encoder turns each spectrum into k numbers, its latents, which are like PCA's scores. A
    decoder turns any prefix of them (the first one, the first two, ...) back into a spectrum.

    By default the latents are found one at a time, and each is only what the earlier ones do not
    predict. So a cause that bends the spectra takes one latent, where PCA gives it several. Where
    nothing bends, the latents are PCA's scores with unit variance.

    Args:
        n_components: the number of latents, k; or a fraction, for as many as PCA needs in order to
            explain that share of the variance; or `"auto"`, to go by the held-out error.
        solver: `"ridge"` solves for the latents and decoders, with no training and no seed.
            `"auto"` then also trains the encoder, if there are 2,000 independent rows or you set
            any option of the training, and keeps that if it is a clear gain. `"adam"` is the
            paper's training alone. So is `"auto"` with no MLP, an `ensemble` or a random `init`.
        preprocessing: steps from `odin_fast.preprocessing`, which every method then applies.
        network: `MLP(...)` (the default), `Conv(...)`, or your own (encoder, decoder) modules.
        init: `"linear"` corrects a linear map; `"random"` trains a bare network, as in the paper.
        subspace: train within this many leading principal components, or None for all channels.
            `"auto"` chooses 32 to 256 for an MLP with `init="linear"`, and otherwise None.
        ensemble: one decoder for each prefix, instead of a shared one.
        stiefel: also train the linear part, which starts as PCA's axes, keeping it orthonormal.
        prefixes: in training, `"exact"` decodes every prefix, and `"sampled"` a random one for each
            row, which is unbiased; a heavily weighted prefix is drawn more often. `"auto"` samples,
            except for an ensemble or a decoder with batch normalisation.
        prefix_weights: k weights on the prefixes; 0 leaves one out. With a linear start they
            apply to each error over that start's, so weak latents count as much as strong ones.
        penalty, orth_weight: the kind and weight of the `OrthogonalityPenalty` on pairs of latents.
        tether: with a linear start, the charge on moving the latents away from it. Less gives
            lower errors, and less agreement between seeds.
        anchors: the latents, counting from 0, that the columns of `fit`'s `y` supervise. They come
            out in their variables' units, and the other latents order what is left.
        scaling: divide each channel by its standard deviation (`"channel"`), the root of its mean
            (`"poisson"`), or its entry in an array of noise levels, as standard deviations.
        remove_mean: subtract each spectrum's own mean first.
        epochs: passes over the data; by default 500, or if that is less, 1,000 steps after a solve
            and otherwise 2,000. With no option of the training set, `"auto"` stops on a plateau.
        batch_size, learning_rate: for the Adam optimiser. Several processes share out each batch.
        weight_decay: each step shrinks the networks' weights by this times the learning rate.
            It helps a large network on few rows, and makes it forget its random start.
        schedule: how the rate falls: `"cosine"`, or `"step"`, which halves it four times and stops
            on a plateau.
        validation_fraction: the share held out of the training, up to 32,768 rows. With 0 the
            training rows judge a network, so nothing guards against its overfitting.
        limit_level: the share of ordinary spectra that should stay under each outlier limit.
        precision: `"auto"` uses bfloat16 for large networks, where the hardware has it.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on the `X` of all its processes together.
        random_state: the seed, for a repeatable fit.
        verbose: show a progress bar; None does so only in a terminal or notebook.

    Attributes:
        prefix_errors_, pca_prefix_errors_: (k,) held-out mean squared errors, after `scaling`.
        set_aside_: the rows that the fit left out as blank, stuck, wild or hardly observed.
        axis_, axis_unit_: the input's spectral axis and its unit, or None.
        preprocessed_axis_: the axis that `preprocessing` leaves, and that decoded spectra are on.
        repairs_: how many of the training values `FillGaps`, `Despike` and `Absorbance` changed.
        decoders_: for each prefix, `"ridge"`, `"network"` or `"linear"`.
        n_components_reason_: why `"auto"` chose as it did; otherwise None.
        explained_variance_ratio_: (k,) the share of the held-out variance that each latent adds.
        anchor_errors_: with anchors, their root mean squared errors on rows that the fit did not
            see.
        q_limit_, t2_limit_: the outlier limits, from the held-out rows; see `analysis.outliers`.
        history_: a dict for each validation: step, learning_rate, loss, score, and the network's
            errors, before any decoder is solved. The loss is in the network's own units, and with
            a linear start the score is the mean of the errors over that start's. A validation
            measures the held-out rows, every so many steps. Without training there is one entry.
        best_step_: the step whose weights were kept; 0 if no training was.
        stop_reason_: `"finished"`, `"plateau"`, `"diverged"`, `"interrupted"`, or `"stopped"` by
            the callback.
        stepper_: what took the steps, such as `"native, on the avx2 kernels"`. Its first word is
            `native`, `graphed`, `eager` or `none`.

    Example:
        >>> from odin_fast import ODIN, data
        >>> x = data.simulate_nv(300).values[:, ::10]
        >>> model = ODIN(n_components=2).fit(x)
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
    _takes_gaps = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        given: Any = None,
        weights: Any = None,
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
            given: variables whose effect the latents are to leave out: classes such as the
                instrument, or numbers such as the temperature. A dict, DataFrame or array with a
                row for each spectrum, or the names of labels that `read` found, such as `"file"`.
            weights: inverse variances, for each value, row or channel. A weight of 0, a NaN and a
                masked value are all gaps, which the model fills in. Only their ratios matter, and
                none counts for over 20 times its row's mean. A DataFrame is matched by its labels.
            groups: each row's group, such as its sample or batch. A group is held out whole.
                Near-identical rows count as a group in any case.
            arrangement: `"series"` holds out stretches of neighbouring rows; `"unordered"`, rows
                that do not depend on their order; and an image's `(height, width)`, tiles. By
                default a cube or a map is an image, and all else a series.
            start_from: an earlier model, whose signs are kept, and the order of any two latents of
                like strength.
            checkpoint: a file to keep the training's state in.
            resume: carry on from that file if it exists, to the same model as an unbroken fit.
            callback: called after each validation with its entry of `history_`. If it returns
                True, the training stops there and keeps the best state so far.
        """
        parameters.check_shared(self, self._network())
        parameters.check_odin(self, self._network())
        anchors = [] if self.anchors is None else [int(latent) for latent in self.anchors]
        how = X, groups, arrangement, checkpoint, resume, callback, start_from
        chosen = {"anchors": anchors, **self._method()}
        for attempt in gaps.attempts(given, weights):
            with attempt as extras, self._posing(*how, extras, **chosen) as problem:
                options, split = problem.options, problem.split
                variables = targets.variables(
                    paired(y, X) if anchors else y, split.rows, len(anchors)
                )
                fitted = (fit_networks if options.solver == "adam" else fit_odin)(
                    problem, variables
                )
                if options.earlier:
                    model = signed_like(options.earlier, split.kept, fitted.model, leave=anchors)
                    fitted = fitted._replace(model=model)
                self._adopt(problem, fitted)
                self.decoders_ = fitted.model.codec.decoder_names()
                self.anchor_errors_ = fitted.anchor_errors
        return self

    def _method(self) -> dict[str, Any]:
        """Other networks, and a random start, are the paper's method, which keeps its decoder."""
        is_plain = self.init == "linear" and not self.ensemble
        if self.solver == "adam" or not (is_plain and isinstance(self._network(), MLP)):
            return {"solver": "adam"}
        plain = ODIN(network=MLP() if self.network else None)
        is_asked = any(np.any(getattr(self, name) != getattr(plain, name)) for name in _OF_TRAINING)
        return {"most_steps": ENCODER_STEPS, "insists_on_training": is_asked}

    def _networks(self, width: int, k: int, seed: int = 0, keeps_ties: bool = False) -> Pair:
        path = bare_path(width, k, self.stiefel) if self.stiefel or self.init == "linear" else None
        return odin_networks(self._network(), width, k, seed, path, self.ensemble, keeps_ties)
