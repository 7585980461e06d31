"""What the estimators share: taking data in, giving latents and decodings out, and saving."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from odin_fast.estimators import chaining, gaps, intake
from odin_fast.estimators.parameters import chosen_device, require_real
from odin_fast.fitting.spikes import spike_warning
from odin_fast.io.files import PathLike
from odin_fast.model import file
from odin_fast.model.model import Model
from odin_fast.model.standalone import Standalone, standalone
from odin_fast.ops.threads import giving_way
from odin_fast.preprocessing import completion
from odin_fast.preprocessing.chain import Chain
from odin_fast.preprocessing.conditions import Conditions
from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.image import image_of
from odin_fast.rows.source import CPU, NonFiniteError, Rows
from odin_fast.rows.spectra import axis_difference

_SHARED_ATTRIBUTES = (
    *("n_components_", "n_features_in_", "feature_names_in_", "axis_"),
    *("prefix_errors_", "q_limit_", "t2_limit_", "n_components_reason_", "axis_unit_", "repairs_"),
    "set_aside_",
)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    preprocessing: Any
    device: Any
    distributed: bool
    random_state: Any
    limit_level: float
    n_components_: int
    n_components_reason_: str | None
    n_features_in_: int
    axis_: NDArray[np.float64] | None
    axis_unit_: str | None
    repairs_: dict[str, int]
    set_aside_: NDArray[np.int64]
    _chain: Chain
    q_limit_: float
    t2_limit_: float
    _takes_gaps: ClassVar[bool] = False
    _fit_depth: ClassVar[int] = 4  # from `_fitting` up to the user's call, for warnings

    def transform(self, X: Any, *, given: Any = None, weights: Any = None) -> NDArray[Any]:
        """The k latents of each of N spectra, as (N, k). They are the model's scores.

        `X` is read a block at a time, so it may be larger than memory. A cube (height, width,
        channels) gives a row for each of its pixels, with NaN for those that are masked.

        Args:
            given: the variables that the fit was given, unless they are among the labels of `X`.
            weights: as for `ODIN.fit`, and on the same scale as the fit's. A row with too little
                left gets NaN, and a warning names it.
        """
        model, flat = model_of(self, X), intake.flattened(X)

        def scored(expects_gaps: bool) -> tuple[Rows, NDArray[Any]]:
            extras = chaining.Extras(given, weights, expects_gaps)
            rows = chaining.later_rows(self, self._chain, flat, Group(), extras)
            return rows, np.concatenate(list(scores_of(model, rows)))

        try:  # so that whole rows pay for no search
            rows, scores = scored(expects_gaps=given is not None)
        except NonFiniteError:
            if self._chain.completion is None:
                raise
            rows, scores = scored(expects_gaps=True)
        if rows.completed is not None:
            _warn_of_new_gaps(self, X, rows)
        return with_holes(X, flat, scores)

    def fit_transform(self, X: Any, y: Any = None, **how: Any) -> NDArray[Any]:
        """`fit`, and then `transform` with the same `given` and `weights`."""
        return self.fit(X, y, **how).transform(X, **among(how, "given", "weights"))

    def preprocess(self, X: Any, *, given: Any = None, weights: Any = None) -> NDArray[Any]:
        """What the model sees: `X` completed and preprocessed. Only completing needs `given`.

        Example:
            >>> from odin_fast import LinearODIN, data, preprocessing
            >>> x = data.simulate_nv(50).values
            >>> model = LinearODIN(2, preprocessing=[preprocessing.Crop(0, 99)]).fit(x)
            >>> print((model.preprocess(x) == x[:, :100]).all())
            True
        """
        flat, chain = intake.flattened(X), chain_of(self)
        rows = chaining.later_rows(
            self, chain, flat, Group(), chaining.Extras(given, weights, True), is_conditioned=False
        )
        values = rows.gathered(CPU, torch.float32 if rows.is_float32 else torch.float64)
        if not values.isfinite().all():
            raise rows.refuse_non_finite()
        if rows.completed is not None:
            values[rows.completed.all_lacking()] = torch.nan
            _warn_of_new_gaps(self, X, rows)
        return with_holes(X, flat, values.numpy())

    @property
    def preprocessed_axis_(self) -> NDArray[np.float64] | None:
        """The spectral axis of the components, decodings and modes, if the data had one."""
        channels = chain_of(self).channels()
        return channels.positions if channels.is_axis else None

    def inverse_transform(self, X: Any, *, given: Any = None) -> NDArray[Any]:
        """Rebuilds spectra, as they are after preprocessing, from all k latents or the first few.

        They have no gaps. `given` may be other values than the spectra were measured under, which
        moves them there.

        Example:
            >>> from odin_fast import LinearODIN, data
            >>> x = data.simulate_nv(50).values
            >>> model = LinearODIN(3).fit(x)
            >>> rough = model.inverse_transform(model.transform(x)[:, :2])
            >>> print(rough.shape, abs(rough - x).mean() < 0.02 * x.mean())
            (50, 1340) True
        """
        model, conditions = model_of(self), self._chain.conditions
        real = np.float64, np.float32
        latents = check_array(on_host(X), dtype=real, input_name="X", ensure_all_finite="allow-nan")
        is_hole = np.isnan(latents).all(1)  # as `transform` gives for a masked pixel
        latents = check_array(np.where(is_hole[:, None], 0, latents), dtype=real, input_name="X")
        if latents.shape[1] > self.n_components_:
            raise ValueError(
                f"X has {latents.shape[1]} latents, but the model has {self.n_components_}"
            )
        decoded = np.empty((len(latents), model.n_features), latents.dtype)
        coded = chaining.coded(conditions, given, X, len(latents), is_hole)
        z, codes = (
            torch.from_numpy(latents.astype(np.float64, "C")),
            None if coded is None else coded.codes,
        )
        decode_into(torch.from_numpy(decoded), model, z, conditions, codes)
        decoded[is_hole] = np.nan
        return decoded

    def to_module(self, dtype: torch.dtype = torch.float32) -> Standalone:
        """A copy as a plain `nn.Module` on the CPU, to fine-tune or to export.

        Called on (N, n) raw rows it gives their latents, and its `decode` gives preprocessed rows
        from those. Of the preprocessing, it cannot hold `FillGaps`, `Despike` or `Baseline`.
        It takes `given` if the fit did, and gaps and `weights` if the fit had either.

        Example:
            >>> import torch
            >>> from odin_fast import LinearODIN, data
            >>> x = data.simulate_nv(50).values
            >>> model = LinearODIN(2, whiten=True).fit(x)
            >>> z = model.to_module()(torch.tensor(x))
            >>> print(z.requires_grad, abs(z.detach().numpy() - model.transform(x)).max() < 1e-3)
            True True
        """
        with torch.inference_mode(False):
            return standalone(model_of(self), chain_of(self), require_real(dtype))

    def save(self, path: PathLike) -> None:
        """Writes the fitted model for `odin_fast.load`. A failure leaves any earlier file whole.

        After a distributed fit, call it in one of the processes only.

        Example:
            >>> from odin_fast import LinearODIN, data, load
            >>> LinearODIN(2).fit(data.simulate_nv(50).values).save("nv.model")
            >>> load("nv.model").components_.shape
            (2, 1340)
        """
        check_is_fitted(self)
        attributes, network = self._contents()
        attributes |= file.limits_attributes(self._model().limits) | own(self, *_SHARED_ATTRIBUTES)
        attributes |= file.chain_attributes(self._chain)
        file.write(path, file.Saved(kind_of(self), self._saved_parameters(), attributes, network))

    def _saved_parameters(self) -> dict[str, Any]:
        return dict(self.get_params(deep=False))

    def _model(self) -> Model:
        raise NotImplementedError

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The attributes and the network that this kind of estimator adds to its file."""
        raise NotImplementedError

    def _restore(self, saved: file.Saved) -> None:
        self.__dict__.update(among(saved.attributes, *_SHARED_ATTRIBUTES))
        self._chain = file.chain_from(saved.attributes, intake.channels_of(self))

    @contextlib.contextmanager
    def _fitting(
        self, X: Any, extras: chaining.Extras = chaining.NO_EXTRAS, *, reset: bool = True
    ) -> Iterator[tuple[Rows, torch.device, int]]:
        """The checked rows, the device and the seed. A fit that raises changes nothing."""
        before, group = dict(vars(self)), Group.current() if self.distributed else Group()
        try:
            with torch.inference_mode(False), giving_way():
                device = chosen_device(self.device, intake.values_of(X))
                if reset:
                    self._chain, rows = chaining.first_rows(self, X, group, extras)
                else:
                    rows = chaining.later_rows(self, self._chain, X, group, extras, is_for_fit=True)
                rows = rows.moved_to(device)
                # Rank 0's draw, so that all ranks start alike.
                seed = group.gather(check_random_state(self.random_state).randint(2**31 - 1))[0][0]
                yield rows, device, seed
                self._note_repairs(rows, is_first=reset)
                gaps.warn_of_fit(X, rows, stacklevel=self._fit_depth)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _note_repairs(self, rows: Rows, *, is_first: bool) -> None:
        counts = rows.preprocessed.counts() if rows.preprocessed is not None else {}
        before = {} if is_first else self.repairs_
        self.repairs_ = {name: before.get(name, 0) + count for name, count in counts.items()}

    def _expect(self, mean: Tensor, axes: Tensor, variances: Tensor, total: float) -> None:
        """From the fit's own PCA, what to expect of later rows that have gaps, where it can say."""
        chain, how = self._chain, self._chain.completion
        is_wanted = self._takes_gaps and not (how and how.was_needed)
        if is_wanted and chaining.shows_its_spectra(self, chain.steps, chain.conditions):
            how = completion.of_components(mean, axes, variances, total, self.n_components_)
            self._chain = chain._replace(completion=how)

    def _warn_of_spikes(self, rows: Rows, stacklevel: int) -> None:
        model = self._model()
        pca, scale = model.reference, model.affine.scale
        if pca and (message := spike_warning(rows, pca.axes, pca.centre, scale)):
            warnings.warn(message, stacklevel=stacklevel + 1)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self._takes_gaps
        return tags


def model_of(estimator: Estimator, X: Any = None) -> Model:
    """The fitted model, set to encode on the estimator's device if this machine has it."""
    check_is_fitted(estimator)
    model = estimator._model()
    found = model.limits
    if found and (found.q, found.t2) != (estimator.q_limit_, estimator.t2_limit_):  # a user's own
        model = replace(model, limits=found._replace(q=estimator.q_limit_, t2=estimator.t2_limit_))
    device = chosen_device(estimator.device, intake.values_of(X), or_cpu=True)
    # A copy would work out again all that the model has cached, which is most of a short call.
    return model if device == model.device else replace(model, device=device)


def model_and_rows(
    estimator: Estimator, X: Any, given: Any = None, weights: Any = None
) -> tuple[Model, Rows]:
    """The fitted model, and `X` checked against what it was fitted to."""
    model, extras = model_of(estimator, X), chaining.Extras(given, weights, expects_gaps=True)
    return model, chaining.later_rows(estimator, estimator._chain, X, Group(), extras)


def decode_into(
    out: Tensor, model: Model, latents: Tensor, conditions: Conditions | None, codes: Tensor | None
) -> None:
    """Spectra under the conditions that the codes stand for."""
    if conditions is None or codes is None:
        model.decode(latents, None, out)
        return
    model.decode(latents, given := conditions.coordinates(codes), out)
    out.addmm_(given.to(out.dtype), model.as_decoded(conditions.effects).to(out.dtype))


def _warn_of_new_gaps(estimator: Estimator, X: Any, rows: Rows) -> None:
    """A fit that met gaps has said so already."""
    how = estimator._chain.completion
    if how and not how.was_needed and (sentence := gaps.filled_in(rows)):
        warnings.warn(sentence, stacklevel=4)
    gaps.warn_of_lacking(X, rows, stacklevel=4)


def chain_of(estimator: Estimator) -> Chain:
    check_is_fitted(estimator)
    return estimator._chain


def with_holes(X: Any, flat: Any, values: NDArray[Any]) -> NDArray[Any]:
    """From a row for each of the `flat` spectra, to one for each of those of `X`."""
    image = None if flat is X else image_of(flat)
    return values if image is None else image.filled(values).reshape(-1, values.shape[1])


def earlier_of(start_from: object, estimator: Estimator) -> Model | None:
    """`start_from` must be as it was before the fit began."""
    if start_from is None:
        return None
    if not isinstance(start_from, Estimator) or not start_from.__sklearn_is_fitted__():
        raise ValueError(f"start_from must be a fitted model of this library, got {start_from!r}")
    if (before := start_from.n_features_in_) != (now := estimator.n_features_in_):
        raise ValueError(f"start_from has {before} channels, but the data has {now}")
    if start_from._chain.steps != estimator._chain.steps:
        raise ValueError(f"start_from has other preprocessing: {list(start_from._chain.steps)}")
    if difference := axis_difference(start_from.axis_, estimator.axis_):
        raise ValueError(f"the data's axis differs from start_from's: {difference}")
    theirs, ours = (
        [(v.name, list(v.classes or ())) for v in c.variables] if c else []
        for c in (start_from._chain.conditions, estimator._chain.conditions)
    )
    sizes = {
        c and len(c.effects) for c in (start_from._chain.conditions, estimator._chain.conditions)
    }
    if theirs != ours or len(sizes) > 1:
        raise ValueError(f"start_from has other given variables or classes: {dict(theirs)}")
    return replace(start_from._model(), device=CPU)


def scores_of(model: Model, rows: Rows) -> Iterator[NDArray[Any]]:
    dtype = getattr(torch, score_dtype(model, rows))
    return (block.numpy() for block in model.latents(rows, dtype))


def score_dtype(model: Model, rows: Rows) -> str:
    """As in scikit-learn, float32 stays float32 and all else becomes float64. So does an anchored
    latent, as a time or a frequency may have more digits than float32."""
    return "float32" if rows.is_float32 and model.codec.units is None else "float64"


def kind_of(estimator: Estimator) -> str:
    """A user's subclass is saved as the class of ours that it extends."""
    return next(
        c.__name__ for c in type(estimator).__mro__ if c.__module__.startswith("odin_fast.")
    )


def own(estimator: Estimator, *names: str) -> dict[str, Any]:
    return among(estimator.__dict__, *names)


def among(attributes: dict[str, Any], *names: str) -> dict[str, Any]:
    """Not every model has them all."""
    return {name: attributes[name] for name in names if name in attributes}


def check_enough_rows(rows: Rows, n_components: int) -> None:
    if rows.total < 2:
        raise ValueError(f"fitting needs at least 2 spectra, got {rows.total} sample(s)")
    if n_components > min(rows.total, rows.width):
        raise ValueError(
            f"n_components={n_components} is more than the data allows, with "
            f"n_samples={rows.total} spectra and n_features={rows.width} channels"
        )
