"""The objective exactly as the paper writes it: one masked decoding a prefix."""

import torch
from torch.nn import functional as F


def decodings(z, weight, bias=None):
    masks = torch.ones(z.shape[1], z.shape[1], dtype=z.dtype, device=z.device).tril()
    return torch.stack([F.linear(z * mask, weight, bias) for mask in masks])


def orth_loss(z):
    return (z.T @ z).triu(1).square().sum()


def prefix_decode(z, weight, bias=None, *, relu=False):
    decoded = decodings(z, weight, bias)
    return decoded.relu() if relu else decoded, orth_loss(z), z.T @ z


def prefix_errors(x, z, weight, bias=None):
    return (x - decodings(z, weight, bias)).square().sum((1, 2))


def linear_loss(x, weight, *, orth_weight=1.0):
    errors = prefix_errors(x, x @ weight, weight)
    return errors.sum() + orth_weight * orth_loss(x @ weight), errors


def assert_near(got, wanted, tolerance):
    """Relative to the largest entry. NaN never passes."""
    assert got.shape == wanted.shape
    if wanted.numel():
        error = (got.double() - wanted.double()).abs().max()
        assert error <= tolerance * wanted.abs().max(), f"{error} beside {wanted.abs().max()}"
