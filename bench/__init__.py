"""Benchmarks and experiments. `python -m bench --help` lists them."""
