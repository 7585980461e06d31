"""What a refit takes over from an earlier model: its signs, and its weights to start from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.data.rows import CPU, Rows
from odin_fast.data.splitter import Numbers
from odin_fast.model.codec import Codec
from odin_fast.model.limits import Cloud
from odin_fast.model.model import Model

_MOST_ROWS = 1024
_MOST_BY_HEART = 8192


class Earlier(NamedTuple):
    model: Model
    rows: Tensor  # a sample of the new ones
    fingerprints: Numbers  # of the rows that its networks may know by heart
    lends_weights: bool = True

    @staticmethod
    def of(model: Model, rows: Rows, fingerprints: Numbers) -> "Earlier":
        return Earlier(replace(model, device=CPU), rows.sample(_MOST_ROWS), fingerprints)

    def knows(self, rows: Rows) -> NDArray[np.bool_]:
        """Which of all the ranks' rows would not be fresh to its weights."""
        if not len(self.fingerprints):
            return np.zeros(rows.total, bool)
        return np.isin(_fingerprints(rows), self.fingerprints)

    def signs(self, latents: Tensor) -> Tensor:
        """What makes each of these latents of `rows` rise with the earlier one of its number."""
        before, signs = self.model.encode(self.rows), torch.ones_like(latents[0])
        shared = min(len(signs), before.shape[1])
        agreement = ((before - before.mean(0))[:, :shared] * latents[:, :shared]).sum(0)
        signs[:shared] = torch.where(agreement < 0, -1, 1)
        return signs

    def signed(self, model: Model, leave: list[int]) -> Model:
        """`model`, with the earlier signs on all latents but those to leave."""
        assert model.limits is not None
        signs, cloud = self.signs(model.encode(self.rows)), model.limits.cloud
        signs[leave] = 1
        turned = Cloud(
            cloud.mean * signs.numpy(), cloud.covariance * np.outer(*[signs.numpy()] * 2)
        )
        codec = model.codec.with_signs(model.codec.signs * signs)
        return replace(model, codec=codec, limits=model.limits._replace(cloud=turned))

    @property
    def axes(self) -> Tensor | None:
        """Those that its networks worked in, or else its principal components."""
        basis, reference = self.model.affine.basis, self.model.reference
        return reference.axes if basis is None and reference is not None else basis

    def rotation(self, axes: Tensor, k: int) -> Tensor:
        """What brings new principal axes nearest to the earlier ones, so that the earlier weights
        still make sense of them. The first k may only change sign."""
        rotation, before = torch.eye(axes.shape[1], dtype=axes.dtype), self.axes
        if before is None or before.shape[1] < k:
            return rotation
        overlap = axes.T @ before
        rotation[:k, :k] = torch.where(overlap.diagonal()[:k] < 0, -1, 1).diag()
        if before.shape == axes.shape:
            left, _, right = torch.linalg.svd(overlap[k:, k:])
            rotation[k:, k:] = left @ right
        return rotation

    def weights_for(self, codec: Codec, *, with_path: bool) -> dict[str, Tensor]:
        """Its networks' state, or nothing if `codec`'s are of another shape."""
        before, now = (network_state(c, with_path=with_path) for c in (self.model.codec, codec))
        shapes = [{name: t.shape for name, t in state.items()} for state in (before, now)]
        return before if self.lends_weights and shapes[0] == shapes[1] else {}


def fingerprints_to_keep(training: Rows | None, earlier: Earlier | None) -> Numbers:
    """A network can learn a few rows by heart, so a refit from it must not hold those out. With an
    earlier model's weights it may also have come by that one's rows; the latest are kept."""
    if training is None or training.total > _MOST_BY_HEART:
        return np.empty(0, np.int64)
    own = _fingerprints(training)
    before = earlier.fingerprints if earlier and earlier.lends_weights else own[:0]
    return np.concatenate([own, before[~np.isin(before, own)]])[: 4 * _MOST_BY_HEART]


def _fingerprints(rows: Rows) -> Numbers:
    """A hash of each row's values in float32. Saved models hold them, so it must never change."""
    mixers = torch.full((rows.width,), 6364136223846793005).cumprod(0).to(rows.device)
    blocks = rows.small_blocks(rows.device)
    own = [(x.float().contiguous().view(torch.int32) * mixers).sum(1) for x in blocks]
    return rows.group.concatenate(torch.cat(own)).cpu().numpy()


def network_state(codec: Codec, *, with_path: bool) -> dict[str, Tensor]:
    return {
        name: values.clone()
        for name, values in codec.state_dict().items()
        if name.startswith(("encoder.", "decoder.")) and (with_path or ".path." not in name)
    }
