"""POLCA Net: principal orthogonal latent components analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from odin_fast.data.preprocessing import Preprocessing
from odin_fast.data.rows import Rows
from odin_fast.estimators import base, targets
from odin_fast.estimators.codec import Codec, built, ends_in_sigmoid
from odin_fast.estimators.neural import NeuralEstimator, Setup
from odin_fast.estimators.validation import Validation
from odin_fast.nn.objectives import Objective, PolcaObjective
from odin_fast.nn.penalty import PolcaLosses
from odin_fast.training.loop import Verdict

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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("orth_weight", "mass_weight", "variance_weight", "classification_weight"):
            self._require(name, base.is_number(getattr(self, name), 0), "at least 0")
        self._require_choice("linear_decoder", False, True)
        if ends_in_sigmoid(self._network(), self.n_components):
            self._require("linear_decoder", not self.linear_decoder, "off with a sigmoid output")

    def _targets(self, y: Any, rows: Rows) -> Tensor:
        return targets.classes(y, rows) if self.classification_weight else super()._targets(y, rows)

    def _build(self, preprocessing: Preprocessing, k: int) -> Codec:
        encoder, decoder = built(self._network(), preprocessing.width, k)
        if self.linear_decoder:
            decoder = nn.Linear(k, preprocessing.width, bias=False)
        return Codec(preprocessing, encoder, decoder, k)

    def _objective(self, setup: Setup, batch_rows: float) -> Objective:
        k, group = int(self.n_components), setup.rows.group
        classifier, class_weight = None, float(self.classification_weight)
        if class_weight:
            classifier = nn.Linear(k, targets.count_classes(setup.targets, group))
            class_weight /= float(targets.labelled_shares(setup.targets, setup.rows))
        return PolcaObjective(
            setup.codec.encoder,
            self._whole_decoder(setup, 1 / setup.start.preprocessing.width),
            batch_rows,
            PolcaLosses(k, distributed=group.size > 1),
            [float(self.orth_weight), float(self.mass_weight), float(self.variance_weight)],
            classifier,
            class_weight,
        )

    def _judge(self, objective: Objective, validation: Validation) -> Verdict:
        assert isinstance(objective, PolcaObjective)
        verdict = validation.judge_objective(objective)
        batch = validation.batch(int(self.batch_size))
        verdict.details["similarities"] = objective.gradient_similarities(batch, validation.group)
        return verdict
