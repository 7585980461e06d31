"""Simulated spectra to try things on. The rest, which reads and streams data, is private."""

from odin_fast.data.simulate import SimulatedSpectra, simulate_nv

__all__ = ["SimulatedSpectra", "simulate_nv"]
