"""Judges a network on held-out rows, prefix by prefix, beside PCA."""

import torch
from torch import Tensor, nn

from odin_fast.data.rows import Rows
from odin_fast.estimators.codec import Codec
from odin_fast.estimators.linear_start import LinearStart
from odin_fast.linear.scatter import peak_signs
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.objectives import Objective, OdinObjective
from odin_fast.training.loop import Verdict

# A state may replace the linear start only if, even this many standard errors up, no prefix is
# more than this much worse than it or than the prefix before it.
_STANDARD_ERRORS = 3.0
_SLACK = 1.03
_FEWEST_ROWS = 10
_STRENGTHS = (1.0, 0.7, 0.4)


class Validation:
    """Holds the rows in the network's units, with what preprocessing discarded from each."""

    def __init__(
        self, rows: Rows, targets: Tensor, start: LinearStart, device: torch.device
    ) -> None:
        preprocessing = start.preprocessing
        inputs, discarded, linear_errors = [], [], []
        for block in rows.small_blocks():
            values = preprocessing.standardise(block)
            kept, centred = preprocessing.project(values), values - start.centre
            inputs.append(kept.float())
            discarded.append((values.square().sum(1) - kept.square().sum(1)).clamp(min=0))
            captured = (centred @ start.axes).square().cumsum(1)
            linear_errors.append((centred.square().sum(1, keepdim=True) - captured).clamp(min=0).T)
        self.group, self._count = rows.group, rows.total
        self._inputs = torch.cat(inputs).to(device)
        self._discarded = torch.cat(discarded).to(device)
        self._targets = rows.take(targets).float().to(device)
        self._start_errors = torch.cat(linear_errors, 1).to(device)  # by prefix and row
        self._linear = self._mean(self._start_errors)
        if not self._linear.isfinite().all():
            raise rows.refuse_non_finite()
        self._to_data_units = float(preprocessing.unit**2) / rows.width
        self._floor = 1e-12 * float(start.errors[0]) + 1e-300

    def linear_errors(self) -> list[float]:
        return (self._linear * self._to_data_units).tolist()

    def measure_against(self, start: Codec, k: int) -> None:
        """Takes this model, and not PCA, as the one that a correction must improve on."""
        encoder, decoder = (
            m.to(self._inputs.device).eval() for m in (start.encoder, start.decoder)
        )
        with torch.no_grad():
            self._start_errors = self._by_row(encoder, DendriticDecoder(decoder, k))

    def could_accept(self, weights: Tensor) -> bool:
        """No correction is safe beside an exact fit, or can be shown so on a handful of rows."""
        errors = self._mean(self._start_errors)[weights > 0]
        return self._count >= _FEWEST_ROWS and bool(errors.min() > 100 * self._floor)

    def batch(self, size: int) -> Tensor:
        """About `size` rows, with their targets."""
        stride = -(-self._count // size)
        return torch.cat([self._inputs[::stride], self._targets[::stride]], 1)

    def judge_objective(self, objective: Objective) -> Verdict:
        """The score is the objective itself, with all the rows as one batch."""
        chunks = zip(self._inputs.split(512), self._targets.split(512), strict=True)
        sums, latents = zip(*(objective.over_rows(*chunk) for chunk in chunks), strict=True)
        score = float(self._mean(torch.stack(sums)[None].double()))
        score += float(objective.over_batch(torch.cat(latents)))
        return self._verdict(score, True, self._by_row(objective.encoder, objective.decoder))

    def judge_prefixes(self, objective: OdinObjective, weights: Tensor) -> Verdict:
        """The score is the weighted mean of the errors, and of any anchors' loss."""
        by_row = self._by_row(objective.encoder, objective.decoder)
        anchoring = self._anchor_loss(objective) * self._inputs.shape[1]
        score = (weights * self._mean(by_row))[weights > 0].sum() + anchoring
        return self._verdict(float(score / weights.sum()), True, by_row)

    def judge_correction(self, objective: OdinObjective, weights: Tensor) -> Verdict:
        """The score is the weighted mean of the errors' ratios to the linear start's.

        A correction that gains on the whole but is not safe at some prefix is tried at lower
        strengths, where its harm falls faster than its gain. It is left at the one judged.
        Anchors may rightly cost some error, so with them the score alone decides.
        """
        assert isinstance(objective.encoder, CorrectedEncoder)
        active, before = weights > 0, self._mean(self._start_errors)
        for strength in _STRENGTHS:
            objective.encoder.path.strength.fill_(strength)
            by_row = self._by_row(objective.encoder, objective.decoder)
            ratios = (self._mean(by_row) + self._floor) / (before + self._floor)
            score = float((weights * ratios)[active].sum() / weights.sum())
            is_safe = objective.anchors is not None or (
                self._is_safely_below(by_row[active], self._start_errors[active])
                and self._is_safely_below(by_row[active][1:], by_row[active][:-1])
            )
            if is_safe or not score < 1:
                break
        # The anchors' loss starts near the sum of the weights; here each counts as one prefix.
        anchoring = self._anchor_loss(objective) / float(weights.sum()) / len(weights)
        return self._verdict(score + anchoring, is_safe, by_row)

    def anchor_errors(self, encoder: nn.Module, mixing: Tensor) -> Tensor:
        """Mean squares over the labelled rows; NaN for a variable that has none here."""
        predicted = self._latents(encoder).double() @ mixing.to(self._inputs.device)
        squares = (predicted - self._targets).square().T
        return self._mean(squares.nan_to_num()) / self._mean(squares.isfinite().double())

    def latent_signs(self, encoder: nn.Module, start: LinearStart) -> Tensor:
        """The signs that make each latent's mode peak upwards, as the linear components do."""
        latents = self._latents(encoder).double().T
        latents = latents - self._mean(latents).to(latents.device)[:, None]
        modes = self.group.sum(latents @ self._inputs.double()).cpu().T
        basis = start.preprocessing.basis
        return peak_signs(modes if basis is None else basis @ modes).float()

    def _latents(self, encoder: nn.Module) -> Tensor:
        return torch.cat([encoder(x) for x in self._inputs.split(1024)])

    def _anchor_loss(self, objective: OdinObjective) -> float:
        if objective.anchors is None:
            return 0.0
        summed = objective.anchors(self._latents(objective.encoder), self._targets)
        return float(self.group.sum(summed)) / self._count

    def _by_row(self, encoder: nn.Module, decoder: DendriticDecoder) -> Tensor:
        chunk = max(1, 2**20 // (decoder.n_components * max(self._inputs.shape[1], 128)))
        return self._discarded + torch.cat(
            [(decoder(encoder(x)) - x).square().sum(2) for x in self._inputs.split(chunk)], 1
        )

    def _verdict(self, score: float, acceptable: bool, by_row: Tensor) -> Verdict:
        errors = self._mean(by_row) * self._to_data_units
        return Verdict(score, acceptable, {"errors": errors.tolist()})

    def _mean(self, by_row: Tensor) -> Tensor:
        return self.group.sum(by_row.sum(1)).cpu() / self._count

    def _is_safely_below(self, errors: Tensor, bounds: Tensor) -> bool:
        excess = errors - _SLACK * bounds
        mean = self._mean(excess)
        variance = (self._mean(excess.square()) - mean.square()).clamp(min=0)
        return bool(
            (mean + _STANDARD_ERRORS * (variance / self._count).sqrt() <= self._floor).all()
        )
