"""The `odin-fast` command's arguments and its errors. `commands` does the work."""

import argparse
import contextlib
import gc
import importlib
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from odin_fast import __version__
from odin_fast.errors import NamesOptions, Option

_OUTPUTS = "a .csv, .npy or .h5 file; for an image, also .hdr (ENVI) or .tif"
_FLAG_NAMES = {"labels": "label", "preprocessing": "preprocess"}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # a new flag would break an abbreviation

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"odin-fast: error: {message} (see {self.prog} --help)\n")


def _add_data(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument("data", type=Path, nargs=nargs, metavar="DATA", help="files, or a folder")
    add = parser.add_argument_group(
        "reading DATA (an error names the one that is needed)"
    ).add_argument
    add("--layout", choices=["rows", "columns"], help="which of them hold the spectra")
    add("--key", help="the name of the array, the sheet, or a table's signal")
    add("--header", action=argparse.BooleanOptionalAction, help="the first numbers are the axis")
    add(
        "--label",
        action="append",
        default=[],
        metavar="COLUMN",
        help="name, or position from 0, of a column that is no channel",
    )
    add("--skip-rows", type=int, default=0, metavar="N", help="lines to pass over at the top")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--encoding", help="of text that is not Unicode or Western, such as cp1251")
    add("--drop-bad-rows", action="store_true", help="leave out spectra with NaN or bad cells")
    add("--keep-missing", action="store_true", help="with that, still keep those with a few gaps")
    help = "inverse variances: one for each value, spectrum or channel, and 0 for a gap"
    add("--weights", type=Path, metavar="FILE", help=help)
    add("--weights-key", metavar="KEY", help="as --key, for that file")
    add("--image-shape", type=height_x_width, metavar="HxW", help="the rows are an image's pixels")


def count_or_fraction(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return text if text == "auto" else float(text) if 0 < float(text) < 1 else int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is no whole number, share such as 0.95, or auto")


def height_x_width(text: str) -> tuple[int, int]:
    with contextlib.suppress(ValueError):
        height, width = map(int, text.lower().split("x"))
        return height, width
    raise argparse.ArgumentTypeError(f"{text!r} is no height and width, such as 145x145")


def _add_meta(parser: argparse.ArgumentParser) -> None:
    help = "known variables: a row of names, then a row for each spectrum"
    parser.add_argument("--meta", type=Path, metavar="TABLE", help=help)


def _add_given(parser: argparse.ArgumentParser) -> None:
    _add_meta(parser)
    help = "a given variable's value for all these spectra, in place of any in DATA or --meta"
    parser.add_argument("--given", action="append", default=[], metavar="NAME=VALUE", help=help)


def _add_arrangement(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--groups", metavar="NAME", help="a known variable; rows that share it stay together")
    add("--unordered", action="store_true", help="the order of the rows means nothing")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="odin-fast", description="Ordered, orthogonal latents for spectra.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train on simulated spectra, and write a report")
    demo.add_argument("-o", "--output", type=Path, help="by default a new odin-demo.html")
    commands.add_parser("info", help="show the versions and the active kernels, and check any GPU")

    fit = commands.add_parser("fit", help="train a model and save it")
    _add_data(fit)
    add = fit.add_argument
    add(
        "-k",
        type=count_or_fraction,
        help="latents (default 5), a share of variance, or auto",
    )
    add("-o", "--output", type=Path, required=True, metavar="MODEL")
    choose = fit.add_mutually_exclusive_group().add_argument
    choose("--model", choices=["odin", "polca", "autoencoder", "vae"], help="(default odin)")
    choose("--linear", action="store_true", help="fit LinearODIN, which gives PCA")
    choose(
        "--predict",
        action="append",
        metavar="NAME",
        help="calibrate for a known variable, or classify by one that is text; may be repeated",
    )
    add(
        "--solver",
        choices=["auto", "ridge", "adam", "krylov", "stiefel"],
        help="auto (default), ridge or adam; with --linear, krylov (default), stiefel or adam",
    )
    add(
        "--preprocess",
        action="append",
        default=[],
        metavar="STEP",
        help="repeated, in order: crop=LOW:HIGH, exclude=LOW:HIGH, fillgaps, despike[=THRESHOLD], "
        "absorbance[=percent], baseline[=STIFFNESS], detrend[=ORDER], msc, emsc[=ORDER], snv, "
        "normalise[=area|length|peak], savgol=WINDOW,ORDER[,DERIVATIVE], "
        "resample[=FIRST:LAST:STEP]",
    )
    add("--seed", type=int, default=0)
    add("--epochs", type=int, help="passes over the data in training; by default the fit decides")
    add(
        "--scaling",
        metavar="{channel,poisson,FILE}",
        help="divide each channel by its spread, its root mean, or its noise level in FILE",
    )
    add("--remove-mean", action="store_true", help="subtract each spectrum's own mean")
    add("--device", default="auto", help="auto, cpu or cuda")
    add("--resume", action="store_true", help="carry on from MODEL.checkpoint")
    add("--start-from", type=Path, metavar="MODEL", help="an earlier model, whose signs are kept")
    add("--limit-level", type=float, metavar="LEVEL", help="of the outlier limits (default 0.99)")
    _add_meta(fit)
    _add_arrangement(fit)
    add(
        "--given",
        action="append",
        metavar="NAME",
        help="a known variable, or `file`, whose effect the latents leave out; may be repeated",
    )
    add(
        "--anchor",
        action="append",
        metavar="NAME",
        help="for odin: a known variable that the next latent is to give; may be repeated",
    )
    add(
        "--classes",
        action="append",
        metavar="NAME",
        help="for polca: the known variable for its class loss; repeat it for labels of 0 and 1. "
        "Otherwise, a given or predicted one whose numbers are classes",
    )
    add("--exclude", action="append", metavar="ID", help="with --predict: a sample to leave out")
    add("--linear-decoder", action="store_true", help="for polca")
    add("--beta", type=float, help="for vae (default 1)")
    add("--dendritic", action="store_true", help="for vae: decode every prefix")

    transform = commands.add_parser("transform", help="write the latents of some spectra")
    transform.add_argument("model", type=Path, metavar="MODEL")
    _add_data(transform)
    _add_given(transform)
    transform.add_argument("-o", "--output", type=Path, required=True, help=_OUTPUTS)
    transform.add_argument(
        "--outliers", action="store_true", help="add Q and T2, and whether each is over its limit"
    )

    modes = commands.add_parser("modes", help="write how the spectra change with each latent")
    denoise = commands.add_parser("denoise", help="write the model's decoding of each spectrum")
    predict = commands.add_parser("predict", help="write what a calibration predicts")
    for command in (modes, denoise, predict):
        command.add_argument("model", type=Path, metavar="MODEL")
        _add_data(command)
        command.add_argument("-o", "--output", type=Path, required=True, help=_OUTPUTS)
    for command in (modes, denoise):
        _add_given(command)
    denoise.add_argument(
        "--hold",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="move the spectra to this value of a given variable; may be repeated",
    )
    denoise.add_argument("-k", type=int, help="decode only the first K latents")

    validate = commands.add_parser("validate", help="print a calibration's RMSEP, bias and so on")
    transfer = commands.add_parser("transfer", help="move a calibration to another instrument")
    for command, count in (validate, "*"), (transfer, "+"):
        command.add_argument("model", type=Path, metavar="MODEL")
        _add_data(command, count)
        _add_meta(command)
    validate.description = "Without DATA, the figures are cross-validated."
    validate.add_argument("-o", "--output", type=Path, help="a .csv of each sample's prediction")
    transfer.description = "DATA are a few standards, as the new instrument measured them."
    add = transfer.add_argument
    add("--original", type=Path, nargs="+", default=[], help="the same, from the first instrument")
    add("-o", "--output", type=Path, required=True, metavar="MODEL")
    for command in (predict, validate):
        add = command.add_argument
        add("--level", type=float, default=0.9, help="of the intervals (default 0.9)")

    report = commands.add_parser("report", help="write a page on the latents, or on a calibration")
    report.add_argument("model", type=Path, metavar="MODEL")
    _add_data(report)
    _add_given(report)
    _add_arrangement(report)
    add = report.add_argument
    add("--classes", action="append", default=[], metavar="NAME", help="its numbers are classes")
    add("-o", "--output", type=Path, required=True, help="an .html file")
    add("--refits", type=int, default=0, metavar="N", help="fit 2N more times, to test stability")
    return parser


def _as_flag(option: Option) -> str:
    name, value = _FLAG_NAMES.get(option.name, option.name).replace("_", "-"), option.value
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{name} {shlex.quote(str(each))}" for each in values)


def _report(kind: str, message: object) -> None:
    text = message.spelled(_as_flag) if isinstance(message, NamesOptions) else str(message)
    print(f"odin-fast: {kind}: {' '.join(text.split()) or 'out of memory'}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            # Only now: torch takes seconds to import, and --help should not.
            command = importlib.import_module(f"odin_fast.commands.{options.command}")
            with importlib.import_module("odin_fast.ops.threads").giving_way():
                return int(command.run(options))
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        _report("error", error)
        return 1
    except KeyboardInterrupt:
        _report("error", "interrupted")
        return 130


def program() -> int:
    """`main`, in a process of its own. The imports make many objects that live to the end,
    and the collector would spend seconds going over them, again and again and then on exit."""
    gc.set_threshold(100_000)
    try:
        return main()
    finally:
        gc.freeze()
