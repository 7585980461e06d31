"""What the estimators share: taking data in, streaming scores out, and saving."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.group import Group
from odin_fast.data.rows import Rows
from odin_fast.data.spectra import LazyArray, Spectra, axis_difference
from odin_fast.estimators import model_file


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _saved_attributes: ClassVar[tuple[str, ...]]

    device: Any
    distributed: bool
    random_state: Any
    n_components_: int
    n_features_in_: int
    axis_: NDArray[np.float64] | None
    q_limit_: float
    t2_limit_: float
    _centre: NDArray[np.float64]  # of the training rows, as are the next two
    _latent_mean: NDArray[np.float64]
    _latent_covariance: NDArray[np.float64]

    def transform(self, X: Any) -> NDArray[Any]:
        """The (N, k) latents. `X` is read a block at a time, so it may be larger than memory."""
        return np.concatenate(list(self._score_blocks(X)))

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """Decodes all k latents, or the first few, into the data's units."""
        check_is_fitted(self)
        latents = check_array(X, dtype=(np.float64, np.float32), input_name="X")
        if latents.shape[1] > self.n_components_:
            raise ValueError(
                f"X has {latents.shape[1]} latents, but the model has {self.n_components_}"
            )
        decoded = np.empty((len(latents), self.n_features_in_), latents.dtype)
        for first in range(0, len(latents), 1024):
            block = torch.tensor(latents[first : first + 1024].astype(np.float64))
            decoded[first : first + 1024] = self._decode(block).numpy()
        return decoded

    def save(self, path: PathLike) -> None:
        """Writes the fitted model, atomically. After a distributed fit, call it on one rank."""
        check_is_fitted(self)
        model_file.save(self, path)

    def _encoder(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """From a block on that device to its latents, which are not finite wherever it was not."""
        raise NotImplementedError

    def _decode(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def _differentiable_latents(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _removes_mean(self) -> bool:
        return False

    def _channel_scale(self) -> Tensor:
        """What each channel is divided by before its error counts."""
        return torch.ones(self.n_features_in_, dtype=torch.float64)

    def _as_decoded(self, x: Tensor) -> Tensor:
        """What a perfect decoding of `x` would be."""
        return x - x.mean(1, keepdim=True) if self._removes_mean() else x

    def _residuals(self, x: Tensor, latents: Tensor) -> Tensor:
        """What these latents, or this prefix of them, leave of the rows `x`."""
        return self._decode(latents).sub_(self._as_decoded(x)).div_(-self._channel_scale())

    def _network_state(self) -> dict[str, Tensor]:
        return {}

    def _restore_network(self, state: dict[str, Tensor]) -> None:
        pass

    def _new_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._rows(X, Group(), reset=False)

    def _with_latents(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block of rows, and its latents in float64."""
        device = torch.device("cpu")
        with contextlib.suppress(ValueError):  # it may have been fitted on another machine's GPU
            device = self._device()
        encode = self._encoder(device)
        for block in rows.blocks():
            latents = encode(block.to(device)).cpu().double()
            if not latents.isfinite().all():
                raise rows.refuse_non_finite()
            yield block, latents

    def _score_blocks(self, X: Any) -> Iterator[NDArray[Any]]:
        rows = self._new_rows(X)
        for _, latents in self._with_latents(rows):
            yield latents.numpy().astype(self._score_dtype(rows), copy=False)

    def _score_dtype(self, rows: Rows) -> type[np.floating[Any]]:
        return result_dtype(rows)

    def _rows(self, X: Any, group: Group, *, reset: bool) -> Rows:
        """Checks `X` without reading it; the first pass over it finds any NaN."""
        axis = X.axis if isinstance(X, Spectra) else _axis_in_columns(X)
        values = X.values if isinstance(X, Spectra) else X
        if isinstance(values, Tensor):
            values = values.detach()
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise ValueError("X has masked values; fill them, or leave out their rows")
        if isinstance(values, LazyArray | Tensor) or type(values).__module__.startswith("h5py"):
            if values.ndim != 2 or 0 in values.shape[group.size > 1 :]:
                raise ValueError(f"X must be spectra by channels, got shape {tuple(values.shape)}")
            if "complex" in str(values.dtype):
                raise ValueError("Complex data not supported")
            validate_data(self, values, reset=reset, skip_check_array=True)
        else:
            least = int(group.size == 1)
            values = validate_data(
                self, values, reset=reset, ensure_all_finite=False, ensure_min_samples=least
            )
        if reset:
            self.axis_ = axis
        elif difference := axis_difference(self.axis_, axis):
            raise ValueError(f"the data's axis differs from the model's: {difference}")
        return Rows.of(values, group)

    def _group(self) -> Group:
        return Group.current() if self.distributed else Group()

    def _device(self) -> torch.device:
        if self.device == "auto":
            wanted = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        elif str(self.device).partition(":")[0] in ("cpu", "cuda"):
            wanted = torch.device(self.device)
        else:
            raise ValueError(f"device must be 'auto', 'cpu' or a CUDA device, got {self.device!r}")
        if wanted.type == "cuda" and (wanted.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"device is {self.device!r}, but torch has no such GPU here")
        return torch.empty(0, device=wanted).device

    def _seed(self, group: Group) -> int:
        """Rank 0's draw, so that all ranks start alike."""
        return group.gather(check_random_state(self.random_state).randint(2**31 - 1))[0][0]

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise ValueError(f"{name} must be {rule}, got {getattr(self, name)!r}")

    def _require_choice(self, name: str, *choices: object) -> None:
        value = getattr(self, name)
        is_choice = np.ndim(value) == 0 and value in choices
        self._require(name, is_choice, f"one of {', '.join(map(repr, choices))}")

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@contextlib.contextmanager
def unchanged_on_failure(estimator: Any) -> Iterator[None]:
    """A fit that raises leaves the estimator as it was, and not half old and half new."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def is_number(value: object, low: float, high: float = np.inf) -> bool:
    """From `low` up to, but not including, `high`."""
    return isinstance(value, numbers.Real) and low <= float(value) < high


def result_dtype(rows: Rows) -> type[np.floating[Any]]:
    """As in scikit-learn, float32 stays float32 and all else becomes float64."""
    return np.float32 if str(rows.source.dtype).endswith("float32") else np.float64


def check_enough_rows(rows: Rows, n_components: int) -> None:
    if rows.total < 2:
        raise ValueError(f"fitting needs at least 2 spectra, got {rows.total} sample(s)")
    if n_components > min(rows.total, rows.width):
        raise ValueError(
            f"n_components={n_components} is more than the data allows, with "
            f"n_samples={rows.total} spectra and n_features={rows.width} channels"
        )


def _axis_in_columns(X: Any) -> NDArray[np.float64] | None:
    """A DataFrame's column labels are its axis, if they are numbers other than 0, 1, 2, ..."""
    columns = np.asarray(getattr(X, "columns", ()))
    if columns.dtype.kind not in "fiu" or np.array_equal(columns, np.arange(len(columns))):
        return None
    return columns.astype(np.float64)
