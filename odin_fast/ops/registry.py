"""Turns a kernel call into a torch op that autograd, torch.func and torch.compile understand."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("odin_fast", "DEF")


def define(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """Registers `run` for every device. `fake` gives its results' shapes without running it."""
    _LIBRARY.define(
        name + torch.library.infer_schema(run, mutates_args=()), tags=[torch.Tag.pt2_compliant_tag]
    )
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"odin_fast::{name}", fake, lib=_LIBRARY)
    op: Callable[..., Any] = getattr(torch.ops.odin_fast, name).default
    return op


def differentiable(op: Any, function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Gives `op` the derivative that `function` defines, and returns the way to call it.

    torch.func needs to see the Function, while a compiled graph should hold the op.
    """
    torch.library.register_autograd(
        op, function.backward, setup_context=function.setup_context, lib=_LIBRARY
    )
    # Function.apply inspects this on every call, at more than the cost of a small kernel.
    function.forward.__signature__ = inspect.signature(function.forward)  # type: ignore[attr-defined]

    def call(*args: Any) -> Any:
        return op(*args) if torch.compiler.is_compiling() else function.apply(*args)

    return call


def or_empty(result: Tensor | None, like: Tensor) -> Tensor:
    """An op cannot return None, so a result that was not asked for comes back empty."""
    return like.new_empty(0) if result is None else result
