"""POLCA Net: principal orthogonal latent components analysis."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from odin_fast.estimators import parameters
from odin_fast.estimators.neural import NeuralEstimator
from odin_fast.estimators.samples import paired
from odin_fast.fitting import held_out_scores, targets, train
from odin_fast.fitting.held_out import HeldOut
from odin_fast.fitting.problem import Problem
from odin_fast.io.files import PathLike
from odin_fast.model.codec import Codec, Pair, built, ends_in_sigmoid, seeded
from odin_fast.nn.objectives import PolcaObjective
from odin_fast.nn.penalty import PolcaLosses
from odin_fast.rows.randomness import InitialWeights
from odin_fast.rows.splitter import Arrangement
from odin_fast.training.loop import Callback

_CONFLICT = -0.01


@dataclass(eq=False, repr=False, kw_only=True)
class POLCA(NeuralEstimator):
    """An autoencoder whose latents are pushed to be orthogonal, with their variance at the front.

    It decodes only the whole code, so nothing makes a prefix decode well. The weights default to
    the paper's, and weigh against the mean squared error in the network's units: the data's own
    with a sigmoid output, as in the paper, and otherwise those in which its variance is 1.

    Args:
        orth_weight: alpha, on the mean squared cosine between latents.
        mass_weight: beta, on the centre of mass of the latents' variances.
        variance_weight: gamma, on their total variance.
        classification_weight: on the cross entropy of a linear classifier of the latents, whose
            classes are `fit`'s `y`. The paper's supervised form has 1.
        linear_decoder: replace the network's decoder by one matrix.

    Attributes:
        gradient_conflicts_: for each pair of losses, the share of validations at which their
            gradients' cosine was below -0.01. The cosines are the `similarities` in `history_`.

    `ODIN` describes the other options and attributes.

    Example:
        >>> from odin_fast import POLCA
        >>> from odin_fast.data import simulate_nv
        >>> x = simulate_nv(200).values[:, ::40]
        >>> model = POLCA(3, epochs=100, random_state=0).fit(x)
        >>> bool(model.prefix_errors_[-1] < 0.05 * x.var(0).mean())
        True
    """

    orth_weight: float = 1e-2
    mass_weight: float = 1e-2
    variance_weight: float = 1e-7
    classification_weight: float = 0.0
    linear_decoder: bool = False

    @property
    def gradient_conflicts_(self) -> dict[str, float]:
        cosines = [entry["similarities"] for entry in self.history_]
        return {pair: float(np.mean([c[pair] < _CONFLICT for c in cosines])) for pair in cosines[0]}

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: ArrayLike | None = None,
        arrangement: Arrangement = None,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        callback: Callback | None = None,
    ) -> Self:
        """As `ODIN.fit`. `y` is for the class loss, with NaN where unknown: one column of classes,
        or a column of 0 and 1 for each class, where a row may have several."""
        self._check_parameters()
        with self._posing(X, groups, arrangement, checkpoint, resume, callback) as problem:
            rows = problem.split.rows
            classes = targets.classes(paired(y, X), rows) if self.classification_weight else None
            codec, held_out = self._untrained(problem), HeldOut.of(problem, classes)
            objective = self._objective(problem, held_out.all_targets, codec)
            judge = partial(held_out_scores.with_similarities, rows=int(self.batch_size))
            self._adopt(problem, train.unordered(problem, held_out, codec, objective, judge))
        return self

    def _check_parameters(self) -> None:
        parameters.check_shared(self, self._network())
        names = "orth_weight", "mass_weight", "variance_weight", "classification_weight"
        parameters.require_weights(self, *names)
        parameters.require_choice(self, "linear_decoder", False, True)
        if ends_in_sigmoid(self._network(), parameters.least_latents(self.n_components)):
            rule = "off with a sigmoid output"
            parameters.require_of(self, "linear_decoder", not self.linear_decoder, rule)

    def _networks(self, width: int, k: int, seed: int = 0, keeps_ties: bool = False) -> Pair:
        with seeded(self._network(), seed):
            encoder, decoder = built(self._network(), width, k, keeps_ties=keeps_ties)
            decoder = nn.Linear(k, width, bias=False) if self.linear_decoder else decoder
        return encoder, decoder

    def _objective(self, problem: Problem, classes: Tensor, codec: Codec) -> PolcaObjective:
        split, classifier, class_weight = problem.split, None, float(self.classification_weight)
        if class_weight:
            count = targets.count_classes(classes, split.rows.group)
            class_weight /= float(targets.labelled_shares(classes, split.training).mean())
            with InitialWeights(problem.options.seed + 1):
                classifier = nn.Linear(problem.k, count).float()
        return PolcaObjective(
            codec.encoder,
            train.whole_decoder(codec, 1 / problem.subspace.width),
            PolcaLosses(problem.k),
            [float(self.orth_weight), float(self.mass_weight), float(self.variance_weight)],
            classifier,
            class_weight,
        )
