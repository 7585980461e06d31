"""One compiled backend, behind the interface of its twins in `reference`.

Each method passes its fields in the order of `csrc/kernels.h`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from odin_fast.ops import bumps, completing, filtering, gram, native_networks, ridges
from odin_fast.ops.interface import twins
from odin_fast.ops.networks import Adam, Evaluated, Inputs, Layer, Program, Steps
from odin_fast.ops.pointers import Pointers, address, dtype_code
from odin_fast.ops.reference import Gradients, Moments, real_dtype

_DOUBLE = torch.float64


class _Call(Pointers):
    """One call of a kernel on data of `dtype`, whose `weight` sets the other sizes."""

    def __init__(self, dtype: torch.dtype, rows: int, weight: Tensor) -> None:
        self.code, shape = dtype_code(dtype), weight.shape
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"weight must be a non-empty matrix, got {tuple(shape)}")
        Pointers.__init__(self, real_dtype(dtype), weight.device)
        self.dtype, self.rows, self._is_cuda = dtype, rows, weight.is_cuda
        self.n, self.k = shape
        self.weight = self.dense("weight", weight, shape)

    def moments(self, zr: Tensor, zz: Tensor) -> tuple[int, int]:
        return (
            self.dense("zr", zr, (self.k + 1, self.n), _DOUBLE),
            self.dense("zz", zz, (self.k + 1, self.k + 1), _DOUBLE),
        )

    def run(self, kernel: Callable[..., None], *fields: float) -> None:
        problem = self.code, self.rows, self.n, self.k
        if not self._is_cuda:
            # A new Python thread does not inherit OpenMP's setting.
            kernel(torch.get_num_threads(), *problem, *fields)
        elif (index := self.device.index) == torch.cuda.current_device():
            stream = torch._C._cuda_getCurrentRawStream(index)
            kernel((index, stream, self.reserve), *problem, *fields)
        else:
            # torch's guard, unlike the runtime's, makes no context on the device it returns to.
            with torch.cuda.device(index):
                self.run(kernel, *fields)


def _with_dense_rows(tensor: Tensor) -> Tensor:
    """Gives the last dimension unit stride, without copying what is only broadcast."""
    if tensor.stride(-1) == 1:
        return tensor
    distinct = tuple(slice(1) if step == 0 else slice(None) for step in tensor.stride()[:-1])
    return tensor[distinct].contiguous().expand(tensor.shape)


class NativeKernels:
    """One compiled backend: an instruction set, or CUDA."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.name: str = backend.name

    def decode(
        self, z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, Tensor]:
        call = _Call(dtype, z.shape[0], weight)
        rows, n, k = call.rows, call.n, call.k
        inputs = call.dense("z", z, (rows, k)), call.weight, call.dense("bias", bias, (n,))
        decodings, gram, orth_loss = call.new(k, rows, n, dtype=dtype), call.new(k, k), call.new()
        call.run(self._backend.decode, relu, *inputs, *map(address, (decodings, gram, orth_loss)))
        return decodings, orth_loss, gram

    def decode_backward(
        self,
        z: Tensor,
        weight: Tensor,
        gram: Tensor,
        activations: Tensor | None,
        grad_decodings: Tensor,
        grad_gram: Tensor | None,
        grad_orth_loss: Tensor | None,
        with_bias: bool,
    ) -> Gradients:
        call = _Call(grad_decodings.dtype, z.shape[0], weight)
        rows, n, k = call.rows, call.n, call.k
        upstream = _with_dense_rows(grad_decodings)
        gradients = call.new(rows, k), call.new(n, k), call.new(n) if with_bias else None
        call.run(
            self._backend.decode_backward,
            call.dense("z", z, (rows, k)),
            call.weight,
            call.dense("gram", gram, (k, k)),
            call.dense("activations", activations, (k, rows, n), call.dtype),
            call.strided("grad_decodings", upstream, (k, rows, n), call.dtype),
            *upstream.stride()[:2],
            call.dense("grad_gram", grad_gram, (k, k)),
            call.dense("grad_orth_loss", grad_orth_loss, ()),
            *map(address, gradients),
        )
        return gradients

    def sweep(
        self,
        x: Tensor,
        z: Tensor | None,
        weight: Tensor,
        offset: Tensor | None,
        *,
        with_rw: bool = False,
        subtract: bool = True,
        scale: float = 1.0,
    ) -> Moments:
        call = _Call(x.dtype, x.shape[0], weight)
        rows, n, k = call.rows, call.n, call.k
        inputs = (
            call.strided("x", x, (rows, n), x.dtype),
            *x.stride(),
            call.dense("z", z, (rows, k)),
            call.weight,
            call.dense("offset", offset, (n,)),
        )
        if not self._backend.can_sweep(call.code, n, k):
            return twins(x.device).sweep(
                x, z, weight, offset, with_rw=with_rw, subtract=subtract, scale=scale
            )
        moments = Moments(
            call.new(dtype=_DOUBLE),
            call.new(k + 1, n, dtype=_DOUBLE),
            call.new(k + 1, k + 1, dtype=_DOUBLE),
            call.new(rows, k) if with_rw else None,
        )
        call.run(self._backend.sweep, z is None, subtract, scale, *inputs, *map(address, moments))
        return moments

    def errors(
        self, moments: Moments, weight: Tensor, orth_weight: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        call = _Call(weight.dtype, 0, weight)
        ww, errors, loss = call.new(call.k, call.k, dtype=_DOUBLE), call.new(call.k), call.new()
        inputs = call.dense("rr", moments.rr, (), _DOUBLE), *call.moments(moments.zr, moments.zz)
        outputs = map(address, (ww, errors, loss))
        call.run(self._backend.errors, orth_weight, call.weight, *inputs, *outputs)
        return loss, errors, ww

    def untied_gradient(
        self,
        z: Tensor,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        rw: Tensor | None,
        grad_errors: Tensor,
        with_bias: bool,
    ) -> Gradients:
        return self._gradient(z, weight, zr, zz, ww, rw, grad_errors, None, 0.0, with_bias)

    def tied_gradient(
        self,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        grad_loss: Tensor | None,
        grad_errors: Tensor | None,
        orth_weight: float,
    ) -> Tensor:
        return self._gradient(
            None, weight, zr, zz, ww, None, grad_errors, grad_loss, orth_weight, False
        )[1]

    def forward(
        self,
        x: Tensor,
        layers: Sequence[Layer],
        inputs: Inputs,
        out: Tensor | None,
        with_squares: bool,
    ) -> Evaluated:
        return native_networks.forward(self._backend.forward, x, layers, inputs, out, with_squares)

    def train(self, program: Program, adam: Adam, steps: Steps) -> Tensor:
        """Takes the steps in place, and returns their losses. Its twin is the eager stepper."""
        return native_networks.train(self._backend.train, program, adam, steps)

    def filter(self, x: Tensor, how: filtering.Filter, out: Tensor, threads: int) -> None:
        filtering.call_kernel(self._backend.filter, x, how, out, threads)

    def bumps(
        self, x: Tensor, scales: Tensor, centres: Tensor, heights: Tensor, reach: Tensor
    ) -> Tensor:
        return bumps.call_summed(self._backend.bumps, x, scales, centres, heights, reach)

    def bump_table(
        self, points: Tensor, folds: Tensor, centres: Tensor, centres_folds: Tensor, hidden: float
    ) -> tuple[Tensor, Tensor]:
        kernel = self._backend.bump_table
        return bumps.call_table(kernel, points, folds, centres, centres_folds, hidden)

    def farthest(self, points: Tensor, given: Tensor, count: int) -> Tensor:
        return bumps.call_farthest(self._backend.farthest, points, given, count)

    def gram(self, x: Tensor, offset: Tensor | None = None, scale: float = 1.0) -> Tensor:
        return gram.call_kernel(self._backend.gram, x, offset, scale)

    def ridges(self, grams: Tensor, penalty: Tensor, sizes: Tensor, pulls: Tensor) -> Tensor:
        return ridges.call_kernel(self._backend.ridges, grams, penalty, sizes, pulls)

    def complete(
        self,
        x: Tensor,
        weights: Tensor | None,
        expected: completing.Expectation,
        typical: float,
        out: Tensor | None,
        scores: Tensor | None = None,
    ) -> completing.Solved:
        kernel = self._backend.complete
        return completing.call_kernel(kernel, x, weights, expected, typical, out, scores)

    def _gradient(
        self,
        z: Tensor | None,
        weight: Tensor,
        zr: Tensor,
        zz: Tensor,
        ww: Tensor,
        rw: Tensor | None,
        grad_errors: Tensor | None,
        grad_loss: Tensor | None,
        orth_weight: float,
        with_bias: bool,
    ) -> Gradients:
        call = _Call(weight.dtype, 0 if z is None else z.shape[0], weight)
        rows, n, k = call.rows, call.n, call.k
        grad_z = None if rw is None else call.new(rows, k)
        gradients = grad_z, call.new(n, k), call.new(n) if with_bias else None
        call.run(
            self._backend.gradient,
            z is None,
            orth_weight,
            call.dense("z", z, (rows, k)),
            call.weight,
            *call.moments(zr, zz),
            call.dense("ww", ww, (k, k), _DOUBLE),
            call.dense("rw", rw, (rows, k)),
            call.dense("grad_errors", grad_errors, (k,)),
            call.dense("grad_loss", grad_loss, ()),
            *map(address, gradients),
        )
        return gradients
