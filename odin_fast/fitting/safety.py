"""The safety rule: when a correction may replace the linear model that it started from."""

import torch
from torch import Tensor

from odin_fast.fitting import judges
from odin_fast.fitting.sample import Sample
from odin_fast.fitting.start import Start
from odin_fast.model.codec import Codec
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training.loop import Judgement

# Even this many standard errors up, no prefix may be more than this much worse than it was at the
# start, or than the prefix before it.
_STANDARD_ERRORS = 3.0
_SLACK = 1.03
_FEWEST_ROWS = 10
_STRENGTHS = (1.0, 0.7, 0.4)


class SafetyRule:
    """Make it before training: with anchors, it measures the codec as the start to improve on."""

    def __init__(
        self,
        held_out: Sample,
        start: Start,
        codec: Codec,
        objective: OdinObjective,
        weights: Tensor,
    ) -> None:
        self._held_out, self._codec, self._objective = held_out, codec, objective
        self._weights, self._active = weights, (weights > 0).nonzero()[:, 0]
        self._floor = 1e-12 * float(start.errors[0]) + 1e-300
        self._start_by_row = held_out.pca_errors
        if objective.anchors is not None:
            with torch.no_grad():
                self._start_by_row = held_out.errors(codec.to(held_out.inputs.device).eval())
        self._start = held_out.mean(self._start_by_row)

    def could_accept(self) -> bool:
        """No correction is safe beside an exact fit, or can be shown so on a handful of rows."""
        is_inexact = self._start[self._active].min() > 100 * self._floor
        return self._held_out.count >= _FEWEST_ROWS and bool(is_inexact)

    def judge(self) -> Judgement:
        """The score is the weighted mean of the errors' ratios to the start's.

        A correction that gains on the whole but is not safe at some prefix is tried at lower
        strengths, where its harm falls faster than its gain.
        """
        encoder = self._codec.encoder
        assert isinstance(encoder, CorrectedEncoder)
        for strength in _STRENGTHS:
            with encoder.path.at_strength(strength):
                judged = self._judge_as_it_is()
            if judged.acceptable or not judged.score < 1:
                break
        return judged

    def _judge_as_it_is(self) -> Judgement:
        held_out, objective, weights = self._held_out, self._objective, self._weights
        by_row = held_out.errors(self._codec)
        ours, at_start = by_row[self._active], self._start_by_row[self._active]
        excess = torch.cat([ours - _SLACK * at_start, ours[1:] - _SLACK * ours[:-1]])
        # One mean, as each is an exchange between ranks, or a wait for a GPU.
        parts = by_row, excess, excess.square()
        errors, mean, square = held_out.mean(torch.cat(parts)).split([*map(len, parts)])

        ratios = (errors + self._floor) / (self._start + self._floor)
        # The anchors' loss starts near the sum of the weights; here each counts as one prefix.
        anchoring = judges.anchor_loss(held_out, self._codec, objective) / len(weights)
        score = float(((weights * ratios)[self._active].sum() + anchoring) / weights.sum())
        standard_error = ((square - mean.square()).clamp(min=0) / held_out.count).sqrt()
        is_safe = bool((mean + _STANDARD_ERRORS * standard_error <= self._floor).all())
        # Anchors may rightly cost some error, so with them the score alone decides.
        is_acceptable = is_safe or objective.anchors is not None
        return judges.judgement(held_out, objective, score, errors, is_acceptable)
