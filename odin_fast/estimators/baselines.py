"""The unordered autoencoders that both papers compare with."""

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from odin_fast.estimators import parameters
from odin_fast.estimators.neural import NeuralEstimator
from odin_fast.fitting import train
from odin_fast.fitting.held_out import HeldOut
from odin_fast.io.files import PathLike
from odin_fast.model.codec import Codec, Pair, built, seeded
from odin_fast.nn import DendriticDecoder
from odin_fast.nn.gaussian import Gaussian
from odin_fast.nn.objectives import Objective, VariationalObjective
from odin_fast.nn.prefixes import batch_norms
from odin_fast.rows.splitter import Arrangement
from odin_fast.training.loop import Callback


class Autoencoder(NeuralEstimator):
    """A plain autoencoder, from a random start, to compare `ODIN` with.

    One network squeezes each spectrum into k numbers, its latents, and another rebuilds it from
    them. Nothing orders the latents. `ODIN` describes the options and attributes.

    Example:
        >>> from odin_fast import Autoencoder, data
        >>> x = data.simulate_nv(200).values[:, ::20]
        >>> model = Autoencoder(n_components=2, epochs=50, random_state=0).fit(x)
        >>> print(model.transform(x).shape, model.explained_variance_ratio_.sum() > 0.9)
        (200, 2) True
    """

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
        """As `ODIN.fit`. `y` is ignored."""
        parameters.check_shared(self, self._network())
        with self._posing(X, groups, arrangement, checkpoint, resume, callback) as problem:
            codec = self._untrained(problem)
            decoder = train.whole_decoder(codec, 1 / problem.subspace.width)
            objective = Objective(codec.encoder, decoder)
            self._adopt(problem, train.unordered(problem, HeldOut.of(problem), codec, objective))
        return self

    def _networks(self, width: int, k: int, seed: int = 0, keeps_ties: bool = False) -> Pair:
        with seeded(self._network(), seed):
            return built(self._network(), width, k, keeps_ties=keeps_ties)


@dataclass(eq=False, repr=False, kw_only=True)
class BetaVAE(NeuralEstimator):
    """A variational autoencoder, to compare `ODIN` with.

    It encodes each spectrum as a normal distribution of k numbers, its latents, and is charged for
    that distribution's distance (KL divergence) from the standard normal. `transform` gives the
    means. An encoder of your own must give 2k values: the means, and then the log variances.

    Args:
        beta: the weight of the KL divergence against a row's summed squared error, in the network's
            units. A latent is switched off unless it explains more than about beta / 2.
        dendritic: average that error over the first 1, 2, ... k latents, which orders them.

    `ODIN` describes the other options and attributes.

    Example:
        >>> from odin_fast import BetaVAE, data
        >>> x = data.simulate_nv(200).values[:, ::20]
        >>> model = BetaVAE(n_components=2, dendritic=True, epochs=50, random_state=0).fit(x)
        >>> print(model.transform(x).shape, model.explained_variance_ratio_[0] > 0.4)
        (200, 2) True
    """

    beta: float = 1.0
    dendritic: bool = False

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
        """As `ODIN.fit`. `y` is ignored."""
        parameters.check_shared(self, self._network())
        parameters.require_weights(self, "beta")
        parameters.require_choice(self, "dendritic", False, True)
        with self._posing(X, groups, arrangement, checkpoint, resume, callback) as problem:
            codec = self._untrained(problem)
            objective = self._objective(codec, problem.k)
            self._adopt(problem, train.unordered(problem, HeldOut.of(problem), codec, objective))
        return self

    def _networks(self, width: int, k: int, seed: int = 0, keeps_ties: bool = False) -> Pair:
        with seeded(self._network(), seed):
            encoder, decoder = built(self._network(), width, k, 2 * k, keeps_ties=keeps_ties)
        return Gaussian(encoder), decoder

    def _objective(self, codec: Codec, k: int) -> VariationalObjective:
        assert isinstance(codec.encoder, Gaussian)
        assert codec.decoder is not None
        is_sampled = not batch_norms(codec.decoder)
        decoder = (
            DendriticDecoder(codec.decoder, k, weights=[1 / k] * k, sampled=is_sampled)
            if self.dendritic
            else train.whole_decoder(codec, 1)
        )
        return VariationalObjective(codec.encoder, decoder, float(self.beta))
