"""The fitted model that every estimator has, and its file. Private."""
