"""Plain functions from rows to a fitted model. Private."""
