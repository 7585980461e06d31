"""Reading, streaming, preprocessing and simulating spectra."""

from odin_fast.data.simulate import SimulatedSpectra, simulate_nv

__all__ = ["SimulatedSpectra", "simulate_nv"]
