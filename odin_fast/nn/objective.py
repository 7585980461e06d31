"""The ODIN objective, as a module for the training loop."""

from torch import Tensor, nn

from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.dendritic import DendriticDecoder
from odin_fast.nn.penalty import OrthogonalityPenalty


class OdinObjective(nn.Module):
    """The paper's equation 4 on one batch.

    `rows` is the mean batch size over the ranks: dividing by it, and not by this rank's own, makes
    their averaged gradient that of the global batch.

    Many warpings of the latents decode equally well, and each seed would drift to its own. `tether`
    weighs the encoder's squared change to the linear latents, which picks the least warped one.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: DendriticDecoder,
        penalty: OrthogonalityPenalty,
        orth_weight: float,
        rows: float,
        tether: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.penalty = encoder, decoder, penalty
        self.orth_weight, self.rows, self.tether = orth_weight, rows, tether

    def forward(self, x: Tensor) -> Tensor:
        if self.tether:
            assert isinstance(self.encoder, CorrectedEncoder)
            linear, change = self.encoder.parts(x)
            z = linear + change
            loss = (self.decoder.loss(x, z) + self.tether * change.square().sum()) / self.rows
        else:
            z = self.encoder(x)
            loss = self.decoder.loss(x, z) / self.rows
        return loss + self.orth_weight * self.penalty(z) if self.orth_weight else loss
