"""Whether a call is being recorded or transformed, and so cannot take its usual route."""

import torch


def is_exporting() -> bool:
    """An exported graph must hold only stock ops, and no loop over the rows."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def is_transformed() -> bool:
    """By export or by `torch.func`, which see through stock ops but not through every Function."""
    return is_exporting() or torch._C._are_functorch_transforms_active()
