"""Calls the two kernels of `csrc/networks.h`, with each struct's fields under their names."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace as Struct
from typing import get_args

import torch
from torch import Tensor

from odin_fast.ops.networks import Activation, Adam, Evaluated, Inputs, Layer, Program, Steps
from odin_fast.ops.pointers import DTYPE_CODES, Pointers, address

Kernel = Callable[[int, Struct], None]
_ACTIVATIONS = get_args(Activation)


def forward(
    kernel: Kernel,
    x: Tensor,
    layers: Sequence[Layer],
    inputs: Inputs,
    out: Tensor | None,
    with_squares: bool,
) -> Evaluated:
    call, (rows, n) = _pointers(layers), x.shape
    width = layers[-1].weight.shape[0]
    x = x if x.dtype == torch.float32 else x.to(call.real)
    out = call.new(rows, width) if out is None else out
    out_dtype = torch.float32 if out.dtype == torch.float32 else call.real
    squares = call.new(rows, dtype=torch.float64) if with_squares else None

    def parameter(name: str, values: Tensor | None, shape: tuple[int, ...]) -> Struct:
        return Struct(values=call.dense(name, values, shape), mean=0, square=0)

    arguments = Struct(
        dtype=DTYPE_CODES[call.real],
        network=_network(layers, n, width, parameter),
        rows=rows,
        x=call.strided("x", x, (rows, n), x.dtype),
        x_dtype=DTYPE_CODES[x.dtype],
        row_stride=x.stride(0),
        channel_stride=x.stride(1),
        remove_mean=inputs.remove_mean,
        offset=call.dense("offset", inputs.offset, (n,)),
        gain=call.dense("gain", inputs.gain, (n,)),
        reach=inputs.reach,
        out=call.in_place("out", out, (rows, width), out_dtype),
        out_dtype=DTYPE_CODES[out_dtype],
        squares=address(squares),
    )
    kernel(torch.get_num_threads(), arguments)
    return Evaluated(out, squares)


def train(kernel: Kernel, program: Program, adam: Adam, steps: Steps) -> Tensor:
    call, path, penalty = _pointers(program.encoder), program.path, program.penalty
    prefixes, anchors = program.prefixes, program.anchors
    (m, k), (count, batch) = path.patterns.shape, steps.indices.shape
    choices, targets, rows = len(prefixes.weights), len(anchors.weights), len(steps.table)
    if batch < 1:
        raise ValueError("a batch must have at least one row")
    losses = call.new(count, dtype=torch.float64)
    rates = torch.tensor(steps.rates, dtype=torch.float64)

    def parameter(name: str, values: Tensor | None, shape: tuple[int, ...]) -> Struct:
        if values is None:
            raise ValueError(f"a layer in training must have a {name}")
        own, mean, square = (call.in_place(name, t, shape) for t in (values, *adam.moments[values]))
        return Struct(values=own, mean=mean, square=square)

    arguments = Struct(
        dtype=DTYPE_CODES[call.real],
        encoder=_network(program.encoder, m, k, parameter),
        decoder=_network(program.decoder, k, m, parameter),
        path=Struct(
            readers=call.dense("readers", path.readers, (k, m)),
            patterns=call.dense("patterns", path.patterns, (m, k)),
            input_scale=call.dense("input_scale", path.input_scale, (m,)),
            latent_gain=call.dense("latent_gain", path.latent_gain, (k,)),
            output_gain=call.dense("output_gain", path.output_gain, (m,)),
            reach=path.reach,
        ),
        prefixes=Struct(
            count=choices,
            masks=call.dense("masks", prefixes.masks, (choices, k)),
            weights=call.dense("the prefixes' weights", prefixes.weights, (choices,)),
        ),
        tether=program.tether,
        anchors=Struct(
            count=targets,
            mixing=call.dense("mixing", anchors.mixing, (k, targets)),
            weights=call.dense("the anchors' weights", anchors.weights, (targets,)),
        ),
        penalty=penalty._replace(
            movable=call.dense("movable", penalty.movable, (k,)),  # type: ignore[arg-type]
            moments=call.in_place("moments", penalty.moments, (k + 1, k + 1), torch.float64),  # type: ignore[arg-type]
        ),
        adam=adam,
        first_step=steps.first,
        steps=count,
        batch=batch,
        table=call.dense("table", steps.table, (rows, m + targets)),
        indices=call.indices("indices", steps.indices, (count, batch), rows),
        choices=call.indices("choices", steps.choices, (count, batch), choices),
        rates=call.dense("rates", rates, (count,), torch.float64),
        losses=address(losses),
    )
    kernel(torch.get_num_threads(), arguments)
    return losses


def _pointers(layers: Sequence[Layer]) -> Pointers:
    if not layers or layers[0].weight.dtype not in (torch.float32, torch.float64):
        raise TypeError("a network must have at least one layer, in float32 or float64")
    return Pointers(layers[0].weight.dtype)


def _network(
    layers: Sequence[Layer],
    inputs: int,
    outputs: int,
    parameter: Callable[[str, Tensor | None, tuple[int, ...]], Struct],
) -> list[Struct]:
    widths = [inputs, *(len(layer.weight) for layer in layers[:-1]), outputs]
    if min(widths) < 1:
        raise ValueError(f"a network's widths must be at least 1, got {widths}")
    return [
        Struct(
            inputs=before,
            outputs=after,
            activation=_ACTIVATIONS.index(layer.activation),
            weight=parameter("weight", layer.weight, (after, before)),
            bias=parameter("bias", layer.bias, (after,)),
        )
        for layer, before, after in zip(layers, widths[:-1], widths[1:], strict=True)
    ]
