"""The options of `read`, which settle what a file leaves open."""

from typing import Literal, NamedTuple

Layout = Literal["rows", "columns"]


class Options(NamedTuple):
    layout: Layout | None
    key: str | None
    header: bool | None
    labels: list[str | int]
    skip_rows: int
    decimal: str | None
    encoding: str
    drop_bad_rows: bool
    keep_missing: bool


def cannot_apply(option: str, reason: str) -> ValueError:
    """For an option that asks for a reading that the file cannot be given."""
    return ValueError(f"{option} does not apply, as {reason}; leave it out")
