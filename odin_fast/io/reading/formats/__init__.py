"""Tells a file's format, and hands it to the module here that reads it."""

import glob
import importlib
import re
from pathlib import Path
from typing import NamedTuple

from odin_fast.errors import Option, about
from odin_fast.io.reading.options import Options, cannot_apply
from odin_fast.io.reading.room import require_channels
from odin_fast.rows.spectra import Spectra


class _Format(NamedTuple):
    module: str
    suffixes: str
    start: bytes | None = None  # a pattern for its first bytes, which tell it under any name
    is_table: bool = False
    has_layouts: bool = True
    has_keys: bool = True


class _Refused(NamedTuple):
    name: str
    advice: str
    suffixes: str
    start: bytes | None = None


_TEXT = _Format("text", ".csv .tsv .txt .asc .dat .prn .dpt .tab .xy", is_table=True)
_HDF5 = _Format("hdf5", ".h5 .hdf5 .hdf .nxs")
_ENVI = _Format("envi", ".hdr", has_layouts=False, has_keys=False)
_GENERAL = (
    _TEXT,
    _Format("workbook", ".xlsx .xlsm", is_table=True),
    _Format("numpy_files", ".npy .npz"),
    _Format("matlab", ".mat"),
    _HDF5,
)
_INSTRUMENTS = (
    _ENVI,
    _HDF5._replace(suffixes=".nc .nc4 .hspy .ptir"),
    _Format("tiff", ".tif .tiff", rb"II[*+]\0|MM\0[*+]"),
    _Format("spe", ".spe", has_layouts=False, has_keys=False),
    _Format("wdf", ".wdf", rb"WDF1", has_layouts=False, has_keys=False),
    _Format(
        "jcamp_dx",
        ".jdx .dx .jcamp .jcm",
        rb"(\s|\$\$[^\r\n]*)*+##TITLE.*##XY(DATA|POINTS) *= *\(X",
        has_layouts=False,
    ),
    _Format("emsa", "", rb"#FORMAT *: *EMSA.*#NPOINTS", has_layouts=False, has_keys=False),
    _Format("asp", ".asp", has_layouts=False, has_keys=False),
    _Format("opus", "", rb"\n\n\xfe\xfe", has_layouts=False),
    _Format("spc", ".spc", has_layouts=False),
    _Format("omnic", ".spa .spg", rb"Spectral Data File", has_layouts=False),
    _TEXT._replace(suffixes=".msa .emsa .ascii .gz"),
)
_EXPORT = "export it as text, or read it with {} and pass the array"
_REFUSED = (
    _Refused("a vendor format, an OMNIC series", "split it into .spa files", ".srs"),
    _Refused("a vendor format, PerkinElmer's", "export it as text", ".fsm .sp", rb"PEPE"),
    _Refused("a vendor format, a WITec project", "export it as text or MATLAB", ".wip .wid"),
    _Refused("a vendor format, Andor SIF", _EXPORT.format("sif_parser"), ".sif"),
    _Refused("a vendor format, Horiba LabSpec", "export it as text or HDF5", ".l6s .l6m .ngs .ngc"),
    _Refused("a vendor format, JASCO's", "export it as text", ".jws"),
    _Refused("a vendor format, ASD FieldSpec", _EXPORT.format("specdal"), ".asd"),
    _Refused(
        "a vendor format, Gatan DigitalMicrograph", _EXPORT.format("RosettaSciIO"), ".dm3 .dm4"
    ),
    _Refused(
        "FITS", "read it with astropy.io.fits and pass the array", ".fits .fts", rb"SIMPLE  ="
    ),
    _Refused(
        "Parquet", "read it with pandas.read_parquet and pass the frame", ".parquet", rb"PAR1.*\0"
    ),
    _Refused(
        "Feather", "read it with pandas.read_feather and pass the frame", ".feather", rb"ARROW1"
    ),
    _Refused("netCDF 3", "convert it with `nccopy -k nc4`", "", rb"CDF[\x01\x02\x05]"),
    _Refused("HDF4", "convert it with `h4toh5`", "", rb"\x0e\x03\x13\x01"),
    _Refused("R's own format", "save it with write.csv", ".rds .rda .rdata"),
    _Refused("a picture", "export the numbers, or a TIFF stack", ".png .jpg .jpeg .bmp .pdf"),
    _Refused("compressed", "unpack it first", ".bz2 .xz .zip .7z .tar .tgz .zst"),
    _Refused("an older or other spreadsheet", "save it as .xlsx or .csv first", ".xls .ods"),
    _Refused(
        "a pickle, which could run code", "save the array as .npy", ".pkl .pickle .pt .joblib"
    ),
)
_ENVI_DATA = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".sli", ".hyspex")


def _suffixes(*kinds: _Format | _Refused) -> frozenset[str]:
    return frozenset(suffix for kind in kinds for suffix in kind.suffixes.split())


GENERAL_SUFFIXES, INSTRUMENT_SUFFIXES = _suffixes(*_GENERAL), _suffixes(*_INSTRUMENTS)
KNOWN_SUFFIXES = GENERAL_SUFFIXES | INSTRUMENT_SUFFIXES | _suffixes(*_REFUSED)


def is_from_an_instrument(path: Path) -> bool:
    """By its name. OPUS numbers a sample's files: `.0`, `.1` and so on."""
    return path.suffix.lower() in INSTRUMENT_SUFFIXES or path.suffix[1:].isdecimal()


def read_file(path: Path, options: Options) -> Spectra:
    with about(path):
        if path.stat().st_size == 0:
            raise ValueError("the file is empty")
        kind = _format_of(path)
        spectra = _read_as(kind, path, options)
        require_channels(spectra.values.shape[1])
        if not kind.is_table:
            _refuse_unheeded(kind, options, spectra)
        return spectra


def envi_header_names(path: Path) -> list[Path]:
    """Where the header of a file of raw numbers would be."""
    stems = (path, path.with_suffix("")) if path.suffix.lower() in _ENVI_DATA else ()
    return [Path(f"{stem}{end}") for stem in stems for end in (".hdr", ".HDR")]


def envi_header_of(path: Path) -> Path | None:
    headers = filter(Path.is_file, envi_header_names(path))
    return next((header for header in headers if _start_of(header).startswith(b"ENVI")), None)


def envi_data_files(header: Path) -> list[Path]:
    alike = header.parent.glob(f"{glob.escape(header.stem)}*")
    return sorted(file for file in alike if file.is_file() and envi_header_of(file) == header)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**14).removeprefix(b"\xef\xbb\xbf")


def _format_of(path: Path) -> _Format:
    import h5py

    suffix, start = path.suffix.lower(), _start_of(path)
    if envi_header_of(path):
        return _ENVI
    if h5py.is_hdf5(path):
        return _HDF5
    if suffix == ".gz" and Path(path.stem).suffix.lower() in KNOWN_SUFFIXES - _suffixes(_TEXT):
        raise ValueError("it is compressed, and not delimited text; unpack it first")
    kinds: tuple[_Format | _Refused, ...] = (*_GENERAL, *_INSTRUMENTS, *_REFUSED)
    by_start = (k for k in kinds if k.start and re.match(k.start, start, re.DOTALL))
    kind = next(by_start, None) or next((k for k in kinds if suffix in _suffixes(k)), _TEXT)
    if isinstance(kind, _Refused):
        raise ValueError(f"it is {kind.name}; {kind.advice}")
    return kind


def _read_as(kind: _Format, path: Path, options: Options) -> Spectra:
    try:
        module = importlib.import_module(f"{__name__}.{kind.module}")
    except ImportError as error:
        raise ValueError(
            f"reading it needs {error.name}; install that with: pip install 'odin-fast[formats]'"
        ) from error
    try:
        spectra: Spectra = module.read(path, options)
    except (ValueError, PermissionError, MemoryError, Warning):
        raise
    except Exception as error:  # each library fails on damage in ways of its own
        if kind.is_table:
            raise
        raise ValueError(
            f"the file is damaged, or is not what its name says ({error!r})"
        ) from error
    return spectra


def _refuse_unheeded(kind: _Format, options: Options, spectra: Spectra) -> None:
    """An option that asks for the reading that was given anyway does no harm."""
    if options.skip_rows:
        raise cannot_apply(Option("skip_rows"), "this is no table of text")
    if unknown := [label for label in options.labels if label not in spectra.labels]:
        raise cannot_apply(Option("labels", unknown), "this is no table, and has no such array")
    if options.key is not None and not kind.has_keys:
        raise cannot_apply(Option("key", options.key), "this format holds one signal")
    if options.header and spectra.axis is None:
        raise cannot_apply(
            Option("header", True), "it does not start with a row or column that runs one way"
        )
    if options.layout == "columns" and not kind.has_layouts and len(spectra) > 1:
        raise cannot_apply(Option("layout", "columns"), "this format says where its channels are")
