"""Simulated spectra to try things on."""

from odin_fast.data.simulate import SimulatedSpectra, simulate_nv

__all__ = ["SimulatedSpectra", "simulate_nv"]
