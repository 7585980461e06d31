"""A module for each `odin-fast` command, whose `run` returns the exit status."""
