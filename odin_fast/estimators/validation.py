"""Judges a network on held-out rows, prefix by prefix, beside PCA."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from odin_fast.data.rows import Rows
from odin_fast.estimators.linear_start import LinearStart
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.training.loop import Verdict

# A state may replace the linear start only if, even this many standard errors up, no prefix is
# more than this much worse than PCA or than the prefix before it.
_STANDARD_ERRORS = 3.0
_SLACK = 1.03
_FEWEST_ROWS = 10
_STRENGTHS = (1.0, 0.7, 0.4)


class Validation:
    """Holds the rows in the network's units, with what preprocessing discarded from each."""

    def __init__(self, rows: Rows, start: LinearStart, device: torch.device) -> None:
        preprocessing = start.preprocessing
        inputs, discarded, linear_errors = [], [], []
        for block in rows.small_blocks():
            values = preprocessing.standardise(block)
            kept, centred = preprocessing.project(values), values - start.centre
            inputs.append(kept.float())
            discarded.append((values.square().sum(1) - kept.square().sum(1)).clamp(min=0))
            captured = (centred @ start.axes).square().cumsum(1)
            linear_errors.append((centred.square().sum(1, keepdim=True) - captured).clamp(min=0).T)
        self._group, self._count = rows.group, rows.total
        self._inputs = torch.cat(inputs).to(device)
        self._discarded = torch.cat(discarded).to(device)
        self._linear_errors = torch.cat(linear_errors, 1).to(device)
        self._linear = self._mean(self._linear_errors)
        if not self._linear.isfinite().all():
            raise rows.refuse_non_finite()
        self._to_data_units = float(preprocessing.unit**2) / rows.width
        self._floor = 1e-12 * float(start.errors[0]) + 1e-300

    def linear_errors(self) -> list[float]:
        return (self._linear * self._to_data_units).tolist()

    def could_accept(self, weights: Sequence[float] | None) -> bool:
        """No correction is safe beside an exact fit, or can be shown so on a handful of rows."""
        errors = self._linear if weights is None else self._linear[torch.tensor(list(weights)) > 0]
        return self._count >= _FEWEST_ROWS and bool(errors.min() > 100 * self._floor)

    def judge(self, encoder: nn.Module, decoder: DendriticDecoder, weights: Tensor) -> Verdict:
        """The score is the weighted mean of the errors."""
        return self._verdict(encoder, decoder, weights, guarded=False)

    def judge_correction(
        self, encoder: CorrectedEncoder, decoder: DendriticDecoder, weights: Tensor
    ) -> Verdict:
        """The score is the weighted mean of the errors' ratios to PCA's.

        A correction that gains on the whole but is not safe at some prefix is tried at lower
        strengths, where its harm falls faster than its gain. It is left at the one judged.
        """
        for strength in _STRENGTHS:
            encoder.path.strength.fill_(strength)
            verdict = self._verdict(encoder, decoder, weights, guarded=True)
            if verdict.acceptable or not verdict.score < 1:
                break
        return verdict

    def _verdict(
        self, encoder: nn.Module, decoder: DendriticDecoder, weights: Tensor, *, guarded: bool
    ) -> Verdict:
        chunk = max(1, 2**20 // (len(weights) * max(self._inputs.shape[1], 128)))
        by_row = self._discarded + torch.cat(
            [(decoder(encoder(x)) - x).square().sum(2) for x in self._inputs.split(chunk)], 1
        )
        errors, active = self._mean(by_row), weights > 0
        scored = (errors + self._floor) / (self._linear + self._floor) if guarded else errors
        score = float((weights * scored)[active].sum() / weights.sum())
        acceptable = not guarded or (
            self._is_safely_below(by_row[active], self._linear_errors[active])
            and self._is_safely_below(by_row[active][1:], by_row[active][:-1])
        )
        return Verdict(score, acceptable, {"errors": (errors * self._to_data_units).tolist()})

    def latent_signs(self, encoder: nn.Module, start: LinearStart) -> Tensor:
        """The signs that make each latent's mode peak upwards, as the linear components do."""
        latents = torch.cat([encoder(x) for x in self._inputs.split(1024)]).double().T
        latents = latents - self._mean(latents).to(latents.device)[:, None]
        modes = self._group.sum(latents @ self._inputs.double()).cpu()
        if start.preprocessing.basis is not None:
            modes = modes @ start.preprocessing.basis.T
        return torch.where(
            modes.gather(1, modes.abs().argmax(1, keepdim=True))[:, 0] < 0, -1.0, 1.0
        )

    def _mean(self, by_row: Tensor) -> Tensor:
        return self._group.sum(by_row.sum(1)).cpu() / self._count

    def _is_safely_below(self, errors: Tensor, bounds: Tensor) -> bool:
        excess = errors - _SLACK * bounds
        mean = self._mean(excess)
        variance = (self._mean(excess.square()) - mean.square()).clamp(min=0)
        return bool(
            (mean + _STANDARD_ERRORS * (variance / self._count).sqrt() <= self._floor).all()
        )
