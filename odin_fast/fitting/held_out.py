"""Rows in the network's units, on which a network is measured beside PCA."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from odin_fast.fitting.problem import Problem
from odin_fast.linear.scatter import later_sums
from odin_fast.model.codec import Codec
from odin_fast.nn.dense import evaluate
from odin_fast.rows.group import Group
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import Numbers


@dataclass(frozen=True)
class HeldOut:
    """This rank's part of the rows. Nothing here changes a network that it measures."""

    inputs: Tensor  # (N, width) float32
    discarded: Tensor  # (N,) what the affine map left out of each row, squared
    pca_errors: Tensor  # (k + 1, N), from 0 components up
    targets: Tensor
    all_targets: Tensor  # a row for each of the source's; often no columns
    runs: Numbers  # of all the ranks' rows
    group: Group
    to_data_units: float  # from a row's summed squared error to the data's mean one

    @staticmethod
    @torch.no_grad()
    def of(problem: Problem, targets: Tensor | None = None, rows: Rows | None = None) -> "HeldOut":
        """Of the held-out rows, unless it is given others."""
        split, device = problem.split, problem.options.device
        rows = split.held_out if rows is None else rows
        targets = torch.empty(len(split.rows), 0).double() if targets is None else targets
        parts = []
        for _, values, discarded, scores, outside in problem.subspace.scored(rows, device):
            left = later_sums(scores)[:, : problem.k + 1] + outside[:, None]
            parts.append((values.float(), discarded, left))
        inputs, discarded, errors = (torch.cat(part) for part in zip(*parts, strict=True))
        if not rows.group.sum(errors.sum()).isfinite():
            raise rows.refuse_non_finite()
        return HeldOut(
            inputs,
            discarded,
            errors.T,
            rows.take(targets).float().to(device),
            targets,
            split.splitter.of(rows).runs(),
            rows.group,
            problem.to_data_units,
        )

    def mean(self, by_row: Tensor) -> Tensor:
        """Along the last dimension and over all ranks, on the CPU."""
        return self.group.sum(by_row.sum(-1)).cpu() / len(self.runs)

    def of_all_ranks(self, by_row: Tensor) -> Tensor:
        """(any, N) on the CPU."""
        return self.group.concatenate(by_row.T.contiguous()).cpu().T

    @torch.no_grad()
    def errors(self, codec: Codec) -> Tensor:
        """(k, N): each row's summed squared error at each prefix."""
        parts = self._chunks(codec, len(codec.signs))
        misses = [codec.round_trips(x).sub_(x).square_().sum(2) for x in parts]
        return self.discarded + torch.cat(misses, 1)

    @torch.no_grad()
    def linear_errors(self, codec: Codec) -> Tensor:
        """The same with the linear path as the decoder, for the price of k products a row."""
        patterns = codec.path.decoding().double()
        overlaps = patterns.T @ patterns
        overlaps, parts = 2 * overlaps.triu() - overlaps.diagonal().diag(), []
        for chunk in self._chunks(codec, 1):
            z, x = evaluate(codec.encoder, chunk).double(), chunk.double()
            steps = z * torch.addmm(z @ overlaps, x, patterns, alpha=-2)
            parts.append(x.square().sum(1, keepdim=True) + steps.cumsum(1))
        return self.discarded + torch.cat(parts).T.clamp(min=0)

    def network_latents(self, codec: Codec) -> Tensor:
        """As the encoder gives them: before any signs or units."""
        return torch.cat([evaluate(codec.encoder, x) for x in self._chunks(codec, 1)])

    def latents_and_q(self, codec: Codec) -> tuple[Tensor, Tensor]:
        """All ranks' rows, on the CPU, by a finished codec. Q is in the network's units."""
        parts = []
        for x in self._chunks(codec, 2):
            z = codec.encode(x)
            parts.append(torch.cat([z, (codec.decode(z) - x).square_().sum(1, keepdim=True)], 1))
        table = torch.cat(parts)
        table[:, -1] += self.discarded
        table = self.group.concatenate(table).cpu()
        return table[:, :-1], table[:, -1]

    def _chunks(self, codec: Codec, copies: int) -> Iterator[Tensor]:
        """They stay in a CPU's cache, or keep a GPU busy. Other networks keep more activations."""
        values = (2**19 if self.inputs.is_cpu else 2**24) // (1 if codec.is_dense else 2)
        width = max(self.inputs.shape[1], 32 if codec.is_dense else 128)
        size = max(16, values // (copies * width))
        return (chunk.to(codec.signs.dtype) for chunk in self.inputs.split(size))
