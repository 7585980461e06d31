"""The safety rule: which decoder may serve each prefix in place of the linear start's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.fitting import judges
from odin_fast.fitting.ridge import Solved
from odin_fast.fitting.sample import Sample
from odin_fast.fitting.start import Start
from odin_fast.model.codec import Codec
from odin_fast.nn.objectives import OdinObjective
from odin_fast.training.loop import Judgement

# A decoder is safe if, even this many standard errors up, it is no more than this much worse than
# the start. In training, nor may a prefix be that much worse than the one before it.
_STANDARD_ERRORS = 3.0
_SLACK = 1.03
# What has passed cross-validation is given up only for a loss of this many standard errors.
_CLEAR = 2.0
_FEWEST_ROWS = 10
_STRENGTHS = (1.0, 0.7, 0.4)


class Choice(NamedTuple):
    """Latents, and a decoder for each prefix."""

    codec: Codec
    errors: Tensor  # (k, N) of the held-out rows
    q: Tensor | None  # as `Solved` has it, if the last decoder is a solved one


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
        codec.to(held_out.inputs.device).eval()
        if objective.anchors is not None:
            with torch.no_grad():
                self._start_by_row = held_out.errors(codec)
        self._start = held_out.mean(self._start_by_row)

    def could_accept(self) -> bool:
        """No correction is safe beside an exact fit, or can be shown so on a handful of rows."""
        is_inexact = self._start[self._active].min() > 100 * self._floor
        return self._held_out.count >= _FEWEST_ROWS and bool(is_inexact)

    @torch.no_grad()
    def judge(self) -> Judgement:
        """Each prefix counts with the better of the network and the linear decoder. The score is
        the weighted mean of their errors' ratios to the start's.

        A correction that gains on the whole but leaves a prefix with no safe decoder is tried at
        lower strengths, where its harm falls faster than its gain.
        """
        for strength in _STRENGTHS:
            with self._codec.path.at_strength(strength):
                judged = self._judge_as_it_is()
            if judged.acceptable or not judged.score < 1:
                break
        return judged

    def on_trained_latents(self, codec: Codec, solved: Solved) -> Choice:
        """Gives each prefix the best safe one of the network, the linear decoder and `solved`."""
        held_out = self._held_out
        options = [[None] * len(solved.decoders), codec.linear_decoders(), solved.decoders]
        by_row = [held_out.errors(codec), held_out.linear_errors(codec)]
        if any(decoder.bend for decoder in solved.decoders):
            by_row.append(held_out.errors(codec.with_decoders(solved.decoders)))
        best = self._best(torch.stack(by_row))[0].tolist()
        return Choice(
            codec.with_decoders([options[option][j] for j, option in enumerate(best)]),
            torch.stack([by_row[option][j] for j, option in enumerate(best)]),
            solved.q if options[best[-1]] is solved.decoders else None,
        )

    def on_linear_latents(self, codec: Codec, solved: Solved) -> Choice:
        """Keeps each solved decoder, unless the held-out rows speak against it."""
        by_row = self._held_out.errors(codec := codec.with_decoders(solved.decoders))
        mean, error = self._mean_and_error(by_row - self._start_by_row)
        is_refuted = (mean > _CLEAR * error) & (self._held_out.count >= _FEWEST_ROWS)
        return self.straightened(Choice(codec, by_row, solved.q), is_refuted.tolist())

    def straightened(self, choice: Choice, is_linear: Sequence[bool]) -> Choice:
        """On the linear latents: with these prefixes back at the start."""
        pairs = zip(is_linear, self._start_by_row, choice.errors, strict=True)
        errors = torch.stack([start if flag else own for flag, start, own in pairs])
        return Choice(
            choice.codec.straightened(is_linear), errors, None if is_linear[-1] else choice.q
        )

    def is_clearly_better(self, trained: Choice, solved: Choice) -> bool:
        sizes = self._held_out.mean(solved.errors) + self._floor
        weights = (self._weights / self._weights.sum() / sizes).to(solved.errors.device)
        mean, error = self._mean_and_error(weights @ (_SLACK * trained.errors - solved.errors))
        return bool(mean + _STANDARD_ERRORS * error < 0)

    def _judge_as_it_is(self) -> Judgement:
        held_out, objective, weights = self._held_out, self._objective, self._weights
        by_row = torch.stack([held_out.errors(self._codec), held_out.linear_errors(self._codec)])
        best, means, is_safe = self._best(by_row)
        errors = means.gather(0, best[None])[0][self._active]
        is_falling = (errors[1:] <= _SLACK * errors[:-1] + self._floor).all()
        ratios = (errors + self._floor) / (self._start[self._active] + self._floor)
        # The anchors' loss starts near the sum of the weights; here each counts as one prefix.
        anchoring = judges.anchor_loss(held_out, self._codec, objective) / len(weights)
        score = float((weights[self._active] @ ratios + anchoring) / weights.sum())
        # Anchors may rightly cost some error, so with them the score alone decides.
        is_acceptable = objective.anchors is not None or bool(
            is_safe[self._active].all() & is_falling
        )
        return judges.judgement(held_out, objective, score, means[0], is_acceptable)

    def _best(self, by_row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From the (options, k, N) errors: each prefix's best option, which is a safe one if it has
        any; all the mean errors; and whether it has."""
        excess, error = self._mean_and_error(by_row - _SLACK * self._start_by_row)
        is_safe = excess + _STANDARD_ERRORS * error <= self._floor
        is_allowed = is_safe | ~is_safe.any(0) | (self._objective.anchors is not None)
        best = excess.where(is_allowed, torch.inf).argmin(0)
        return best, (excess + _SLACK * self._start).clamp(min=0), is_safe.any(0)

    def _mean_and_error(self, by_row: Tensor) -> tuple[Tensor, Tensor]:
        # One mean, as each is an exchange between ranks, or a wait for a GPU.
        mean, square = self._held_out.mean(torch.stack([by_row, by_row.square()]))
        return mean, ((square - mean.square()).clamp(min=0) / self._held_out.count).sqrt()
