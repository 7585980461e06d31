"""The unordered autoencoders that both papers compare with."""

from dataclasses import dataclass

from odin_fast.data.preprocessing import Preprocessing
from odin_fast.estimators import base
from odin_fast.estimators.codec import Codec, built
from odin_fast.estimators.neural import NeuralEstimator, Setup
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.layers import Gaussian
from odin_fast.nn.objectives import Objective, VariationalObjective


class Autoencoder(NeuralEstimator):
    """A plain autoencoder, from a random start. `ODIN` describes its options and attributes."""

    def _objective(self, setup: Setup, batch_rows: float) -> Objective:
        decoder = self._whole_decoder(setup, 1 / setup.start.preprocessing.width)
        return Objective(setup.codec.encoder, decoder, batch_rows)


@dataclass(eq=False, repr=False, kw_only=True)
class BetaVAE(NeuralEstimator):
    """A variational autoencoder. `transform` gives the mean of each row's latents.

    An encoder of your own must give 2k values: the means, and then the log variances.

    Args:
        beta: the weight of the KL divergence against a row's summed squared error, in the network's
            units. A latent is switched off unless it explains more than about beta / 2.
        dendritic: average that error over all prefixes, which orders the latents.

    `ODIN` describes the other options and attributes.
    """

    beta: float = 1.0
    dendritic: bool = False

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._require("beta", base.is_number(self.beta, 0), "at least 0")
        self._require_choice("dendritic", False, True)

    def _build(self, preprocessing: Preprocessing, k: int) -> Codec:
        encoder, decoder = built(self._network(), preprocessing.width, k, outputs=2 * k)
        return Codec(preprocessing, Gaussian(encoder), decoder, k)

    def _objective(self, setup: Setup, batch_rows: float) -> Objective:
        k, encoder, decoder = int(self.n_components), setup.codec.encoder, setup.codec.decoder
        assert isinstance(encoder, Gaussian)
        chosen = (
            DendriticDecoder(decoder, k, weights=[1 / k] * k, sampled=True)
            if self.dendritic
            else self._whole_decoder(setup, 1)
        )
        return VariationalObjective(encoder, chosen, batch_rows, float(self.beta))
