"""The tied linear model with orthonormal weights. The only module that imports geoopt."""

import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from odin_fast.functional import LinearLoss, check_tensors, linear_loss
from odin_fast.linear.descent import scaled_step
from odin_fast.linear.scatter import resolvable
from odin_fast.nn.layers import as_rows
from odin_fast.ops.backend import kernels

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", message=".*torch.jit.script.*")
    import geoopt as geoopt


class StiefelLinear(nn.Module):
    """A linear encoder and decoder that share one orthonormal (n_features, n_components) weight.

    Such weights form the Stiefel manifold. The least `loss` is at PCA's axes, in order, and
    `ScaledStep` finds them. Within a larger model, train it with geoopt's `RiemannianAdam` or
    `RiemannianSGD`: a plain optimiser would leave the manifold without a word. Those keep one
    scale for the whole matrix, so they want a large rate, and weak components move slowly. The
    weight must stay float32 or float64; autocast is fine.

    Args:
        retraction: how a step is brought back to the manifold: `"qr"`, or `"canonical"`, which
            solves a system of n_features equations.

    Example:
        >>> import geoopt, torch
        >>> from odin_fast.linear import StiefelLinear
        >>> layer = StiefelLinear(10, 2)
        >>> layer.loss(torch.randn(50, 10)).loss.backward()
        >>> _ = geoopt.optim.RiemannianAdam(layer.parameters(), lr=0.1).step()
        >>> torch.allclose(layer.weight.T @ layer.weight, torch.eye(2), atol=1e-5)
        True
    """

    weight: nn.Parameter

    def __init__(
        self,
        n_features: int,
        n_components: int,
        *,
        retraction: Literal["qr", "canonical"] = "qr",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if retraction not in ("qr", "canonical"):
            raise ValueError(f"retraction must be 'qr' or 'canonical', got {retraction!r}")
        if not 1 <= n_components <= n_features:
            raise ValueError(f"n_components must be from 1 to {n_features}, got {n_components}")
        _refuse_half(dtype)
        self.retraction = retraction
        basis, factor = torch.linalg.qr(torch.randn(n_features, n_components, dtype=dtype))
        uniform = (basis * factor.diagonal().sign()).contiguous()  # QR's own signs are biased
        self.weight = nn.Parameter(uniform.to(device))
        self._attach_manifold()

    def forward(self, x: Tensor) -> Tensor:
        """The latents of centred data."""
        return x @ self.weight

    def decode(self, z: Tensor) -> Tensor:
        """Decodes all the latents, or any prefix of them."""
        return z @ self.weight[:, : z.shape[-1]].T

    def loss(self, x: Tensor, *, orth_weight: float = 0.0) -> LinearLoss:
        """`linear_loss` of centred data. The penalty is off: it does not move the minimiser, and
        on the way there it tends to hold the latents in the wrong order."""
        return linear_loss(as_rows(x), self.weight, orth_weight=orth_weight)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}, retraction={self.retraction!r}"

    def _attach_manifold(self) -> None:
        if not isinstance(self.weight, geoopt.ManifoldParameter):
            manifold = _Canonical() if self.retraction == "canonical" else geoopt.EuclideanStiefel()
            self.weight = geoopt.ManifoldParameter(
                self.weight.detach(), manifold=manifold, requires_grad=self.weight.requires_grad
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        _refuse_half(fn(self.weight.new_empty(0)).dtype)
        super()._apply(fn, recurse)
        self._attach_manifold()
        return self

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        weight = state.get(prefix + "weight")
        if weight is not None and weight.shape == self.weight.shape:
            gram = weight.double().T @ weight.double()
            miss = float((gram - torch.eye(len(gram), device=gram.device)).abs().max())
            if not miss <= 1e-3:
                raise ValueError(f"{prefix}weight is not orthonormal: W'W is {miss:.2g} from I")
        super()._load_from_state_dict(state, prefix, *rest)
        self._attach_manifold()  # assign=True puts a plain Parameter in its place


class ScaledStep(torch.optim.Optimizer):
    """Descends a `StiefelLinear`'s `loss`, and moves weak components as fast as strong ones.

    Each column's gradient is divided by its own latent's variance, which no gradient holds. So
    `step` takes the rows themselves, and needs no `backward`.

    Args:
        lr: 1 suits whole data sets in any units. With small batches, let a scheduler lower it.

    Example:
        >>> import torch
        >>> from odin_fast.linear import ScaledStep, StiefelLinear
        >>> x, layer = torch.tensor([[1e3, 0, 0], [0, 1, 0], [0, 0, 0.1]]), StiefelLinear(3, 2)
        >>> optimiser = ScaledStep(layer)
        >>> losses = [optimiser.step(x) for _ in range(50)]
        >>> layer.weight.abs().round(decimals=2).tolist()
        [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]
    """

    def __init__(self, layer: StiefelLinear, lr: float = 1.0) -> None:
        if not isinstance(layer, StiefelLinear):
            raise TypeError(
                f"ScaledStep takes the StiefelLinear itself, got {type(layer).__name__}"
            )
        if not lr > 0:
            raise ValueError(f"lr must be positive, got {lr}")
        super().__init__([layer.weight], {"lr": lr})

    @torch.no_grad()
    def step(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """One step on these centred rows, which it reads once. Returns their loss before it."""
        (group,) = self.param_groups
        (parameter,) = group["params"]
        weight, x = parameter.detach(), as_rows(x) if isinstance(x, Tensor) else x
        check_tensors("ScaledStep", ("x", x, "Nn"), ("weight", weight, "nk"))
        backend = kernels(x.device)
        moments, point = backend.sweep(x, None, weight, None), weight.double()
        gram = moments.zz[:-1, :-1]
        sizes = resolvable(gram.diagonal(), torch.finfo(weight.dtype).eps, 1.0)
        step = scaled_step(point, moments.zr[:-1].T + point @ gram, sizes)
        loss: Tensor = backend.errors(moments, weight, 0.0)[0]
        moved = geoopt.EuclideanStiefel().retr(point, group["lr"] * step)
        if parameter.requires_grad:
            weight.copy_(moved.where(loss.isfinite(), point))  # a bad batch must not stay for ever
        return loss


class _Canonical(geoopt.CanonicalStiefel):
    """The Cayley retraction keeps whatever rounding error it is given, so each step removes it."""

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return _polished(super().retr(x, u))

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        point, vector = super().retr_transp(x, u, v)
        return _polished(point), vector


def _polished(point: Tensor) -> Tensor:
    """One Newton step towards the nearest orthonormal matrix."""
    return 1.5 * point - 0.5 * point @ (point.mT @ point)


def _refuse_half(dtype: torch.dtype | None) -> None:
    if dtype in (torch.float16, torch.bfloat16):
        raise TypeError(f"a Stiefel weight cannot be {dtype}; keep it float32 and use autocast")
