"""Lets tensors stand wherever NumPy or pandas will read a user's values."""

from typing import Any

import torch
from torch import Tensor


def on_host(values: Any) -> Any:
    """With arrays for any tensors, alone or in a dict or a list. All else is left."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if isinstance(values, dict):
        return {name: on_host(column) for name, column in values.items()}
    if isinstance(values, list | tuple) and any(isinstance(value, Tensor) for value in values):
        return [on_host(value)[()] if isinstance(value, Tensor) else value for value in values]
    return values
