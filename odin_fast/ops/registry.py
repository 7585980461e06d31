"""Turns a kernel call into a torch op that autograd, torch.func and torch.compile understand."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from odin_fast.ops import tracing

_LIBRARY = torch.library.Library("odin_fast", "DEF")


class Op:
    """`run` as a torch op on every device. `fake` gives its results' shapes without running it."""

    def __init__(self, name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
        schema = torch.library.infer_schema(run, mutates_args=())
        _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"odin_fast::{name}", fake, lib=_LIBRARY)
        self.run, self.registered = run, getattr(torch.ops.odin_fast, name).default

    def __call__(self, *args: Any) -> Any:
        """With autograd off. The dispatcher costs more than a small kernel, so it is left out
        where it has nothing to do."""
        return self.run(*args) if tracing.is_plain_call(args) else self.registered(*args)


def differentiable(
    op: Op, function: type[torch.autograd.Function], outputs: int
) -> Callable[..., Any]:
    """Gives `op` the derivative that `function` defines, and returns the way to call it. Its first
    `outputs` results are for the caller, and the rest only for the backward pass.

    torch.func needs to see the Function, while a compiled graph should hold the op. Otherwise a
    leaner Function serves: it binds no signature, and autograd wraps only the caller's results.
    """
    registered = op.registered
    torch.library.register_autograd(
        registered, function.backward, setup_context=function.setup_context, lib=_LIBRARY
    )

    def forward(ctx: Any, *args: Any) -> Any:
        results = op.run(*args)
        function.setup_context(ctx, args, results)
        return results[:outputs]

    methods = {"forward": staticmethod(forward), "backward": staticmethod(function.backward)}
    lean: Any = type(function.__name__, (torch.autograd.Function,), methods)
    apply_lean = super(torch.autograd.Function, lean).apply  # the layer above serves torch.func

    def call(*args: Any) -> Any:
        if tracing.is_plain_call(args):
            return apply_lean(*args)
        return (registered if torch.compiler.is_compiling() else function.apply)(*args)[:outputs]

    return call


def or_empty(result: Tensor | None, like: Tensor) -> Tensor:
    """An op cannot return None, so a result that was not asked for comes back empty."""
    return like.new_empty(0) if result is None else result
