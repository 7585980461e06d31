"""Errors and warnings that name an option, which Python and the command line spell differently."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Option(NamedTuple):
    """A keyword argument, with the value to give it if the message has one in mind."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class StepName(str):
    """A preprocessing step among an option's values."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"{self}()"


class NamesOptions(Exception):
    """Its arguments are the pieces of its message: text, and each `Option` where it is named."""

    def spelled(self, spell: Callable[[Option], str]) -> str:
        return "".join(spell(piece) if isinstance(piece, Option) else piece for piece in self.args)

    def __str__(self) -> str:
        return self.spelled(str)


class OptionError(NamesOptions, ValueError):
    """Such as `OptionError("it has two sheets; choose one with ", Option("key"))`."""


class OptionWarning(NamesOptions, UserWarning):
    pass


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Starts the message of any `ValueError` with its subject, such as a file."""
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{subject}: ", *error.args) from error
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from error
