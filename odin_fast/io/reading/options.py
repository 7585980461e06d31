"""The options of `read`, which settle what a file leaves open."""

from typing import Literal, NamedTuple

from odin_fast.errors import Option, OptionError

Layout = Literal["rows", "columns"]


class Options(NamedTuple):
    layout: Layout | None
    key: str | None
    header: bool | None
    labels: list[str | int]
    skip_rows: int
    decimal: str | None
    encoding: str | None
    drop_bad_rows: bool
    keep_missing: bool
    variables: tuple[str, ...] = ()  # labels too, where a table has them


def cannot_apply(option: Option, reason: str) -> OptionError:
    """For an option that asks for a reading that the file cannot be given."""
    return OptionError(option, f" does not apply, as {reason}; leave it out")
