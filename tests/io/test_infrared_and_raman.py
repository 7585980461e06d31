"""OPUS, SPC and OMNIC, in small files that are written here to their layouts."""

import struct

import numpy as np
import pytest

from odin_fast import read
from tests.io.test_arrays import AXIS, VALUES
from tests.io.test_instruments import assert_read, packed

# A block's type in OPUS.
SAMPLE, REFERENCE, INTERFEROGRAM, ABSORBANCE, TRANSMITTANCE = 0x407, 0x40B, 0x807, 0x100F, 0x140F
SERIES, DESCRIPTION, ORIGIN = 0x100000, 0x10, 0xA0


def parameters(**named):
    def field(name, value):
        kind = [int, float, str].index(type(value))
        body = struct.pack(["<i", "<d", "24s"][kind], value.encode() if kind == 2 else value)
        return struct.pack("<4shh", name.encode(), kind, len(body) // 2) + body

    return b"".join(field(*item) for item in named.items()) + b"END".ljust(8, b"\0")


def opus(*signals, title="soil"):
    blocks = [(ORIGIN, parameters(SNM=title))]
    for kind, values in signals:
        halves = (values / 2).astype("<f4")
        body = halves.tobytes()
        if kind & SERIES:
            body = struct.pack("<6i", 0, len(values), 24, 36, 152, 0) + b"".join(
                row.astype("<f4").tobytes() + struct.pack("<144xd", 1.5 * i)
                for i, row in enumerate(values)
            )
        axis = {"NPT": 9, "FXV": 900.0, "LXV": 500.0, "DXU": "WN"}
        span = {"CSF": 2.0, "MNY": float(values.min()), "MXY": float(values.max())}
        notes = parameters(DPF=1, **axis, **span, DAT="06/02/2020", TIM="13:09:58 (GMT+1)")
        blocks += [(kind, body), (kind | DESCRIPTION, notes)]
    starts = 24 + 12 * len(blocks) + np.cumsum([0, *(len(body) for _, body in blocks)])
    index = (struct.pack("<3i", k, len(b) // 4, starts[i]) for i, (k, b) in enumerate(blocks))
    start = struct.pack("<4sd3i", b"\n\n\xfe\xfe", 920622, 24, len(blocks), len(blocks))
    return b"".join([start, *index, *(body for _, body in blocks)])


def spc(values, flags=0, exponents=None, fields=None):
    """With floats, unless each spectrum has an exponent."""
    flags |= 4 * (len(values) > 1)
    top = -128 if exponents is None else exponents[0]
    start = {0: ("BBBbIddIBBB", flags, 75, 0, top, 9, 900, 500, len(values), 13, 2, 4)}
    x = (AXIS + np.arange(9) ** 2).astype("<f4").tobytes()
    parts = [packed(512, start | (fields or {})), x * (flags & 192 == 128)]
    for i, row in enumerate(values):
        own = -128 if exponents is None else exponents[i]
        bits = 16 if flags & 1 else 32
        y = (
            row.astype("<f4")
            if own == -128
            else (row * 2.0 ** (bits - own)).astype(f"<i{bits // 8}")
        )
        header = packed(32, {1: ("bHff", own * (len(values) > 1), i, i**2, 0.5), 16: ("I", 9)})
        parts += [header, x * (flags & 64 > 0), y.tobytes()]
    return b"".join(parts) + b"the instrument's log"


def omnic(values, quantity=17):
    sections = []
    for i, row in enumerate(values):
        header = packed(140, {4: ("IB3xB3xff", 9, 1, quantity, 900, 500)})
        caption = [(107, struct.pack("<256sI", b"s%d\0old" % i, 86400 + 60 * i))]
        sections += [(2, header), *caption * (len(values) > 1), (3, row.astype("<f4").tobytes())]
    starts = 304 + 16 * len(sections) + np.cumsum([0, *(len(body) for _, body in sections)])
    index = (struct.pack("<HII6x", k, starts[i], len(b)) for i, (k, b) in enumerate(sections))
    start = {
        0: ("18s", b"Spectral Data File"),
        30: ("4s", b"5 \xb5m"),
        294: ("HI", len(sections), 86400),
    }
    return b"".join([packed(304, start), *index, *(body for _, body in sections)])


@pytest.fixture
def parsed(tmp_path):
    def parsed(name, data, **options):
        (tmp_path / name).write_bytes(data)
        return read(tmp_path / name, **options)

    return parsed


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("soil.{}", lambda row: opus((SAMPLE, row // 2), (ABSORBANCE, row), (REFERENCE, row // 3))),
        ("soil.{:04}", lambda row: opus((INTERFEROGRAM, row // 2), (SAMPLE, row))),
        ("soil{}.SPC", lambda row: spc([row])),
        ("soil{}.SPA", lambda row: omnic([row])),
    ],
)
def test_a_folder_of_single_spectra(name, written, tmp_path):
    for i, row in enumerate(VALUES):
        (tmp_path / name.format(i)).write_bytes(written(row))
    (tmp_path / "notes.docx").write_text("passed over")
    spectra = read(tmp_path)
    assert_read(spectra, unit="cm-1")
    assert list(spectra.labels["file"]) == [name.format(i) for i in range(20)]


def test_a_folder_holds_one_quantity(tmp_path):
    (tmp_path / "a.0").write_bytes(opus((ABSORBANCE, VALUES[0])))
    (tmp_path / "b.spa").write_bytes(omnic(VALUES[:1], quantity=16))
    with pytest.raises(ValueError, match=r"b\.spa holds transmittance, but .* absorbance"):
        read(tmp_path)


def test_opus_gives_its_latest_result_or_the_signal_that_is_named(parsed):
    signals = [(SAMPLE, VALUES[0]), (ABSORBANCE, VALUES[1]), (ABSORBANCE, VALUES[2])]
    spectra = parsed("a.0", opus(*signals))
    assert_read(spectra, VALUES[2:3], unit="cm-1")
    assert (*spectra.labels["title"], *spectra.labels["time"]) == ("soil", "2020-02-06 13:09:58")
    assert_read(parsed("a.0", opus(*signals), key="Sample spectrum"), VALUES[:1], unit="cm-1")
    with pytest.raises(ValueError, match=r"\['transmittance', 'absorbance'\]; choose one with key"):
        parsed("a.0", opus(*signals, (TRANSMITTANCE, VALUES[3])))
    with pytest.raises(ValueError, match="does not fit its description"):
        parsed("a.0", opus(signals[0], (ABSORBANCE, VALUES[1, :5])))


def test_an_opus_series(parsed):
    spectra = parsed("a.0", opus((REFERENCE, VALUES[0]), (ABSORBANCE | SERIES, VALUES)))
    assert_read(spectra, unit="cm-1")
    np.testing.assert_array_equal(spectra.labels["time"], 1.5 * np.arange(20))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("axes", [0, 128, 192], ids=["even", "listed", "listed for each"])
@pytest.mark.parametrize(("short", "exponents"), [(0, None), (0, [20, 18, 25]), (1, [16, 14, 15])])
def test_spc_in_each_form(count, axes, short, exponents, parsed):
    values = VALUES[:count] // 16 - 2000.0
    spectra = parsed("a.spc", spc(values, axes | short, exponents))
    assert_read(spectra, values, AXIS + np.arange(9) ** 2 * (axes > 0), "cm-1")


def test_spc_times_and_planes(parsed):
    assert parsed("a.spc", spc(VALUES[:3])).labels["time (s)"].tolist() == [0, 0.5, 1]
    assert parsed("a.spc", spc(VALUES[:3], 8)).labels["time (s)"].tolist() == [0, 1, 4]
    labels = parsed("a.spc", spc(VALUES[:6], fields={30: ("B", 0), 312: ("fIf", 2, 2, 7)})).labels
    assert (labels["z"].tolist(), labels["w"].tolist()) == ([0, 2, 4] * 2, [0, 0, 0, 7, 7, 7])
    date = 2014 << 20 | 5 << 16 | 27 << 11 | 16 << 6 | 9
    labels = parsed("a.spc", spc(VALUES[:1], fields={32: ("I", date), 88: ("2s", b"Kr")})).labels
    assert (*labels["title"], *labels["time"]) == ("Kr", "2014-05-27 16:09")


def test_omnic_titles_and_times(parsed):
    assert list(parsed("a.spa", omnic(VALUES[:1])).labels["title"]) == ["5 µm"]
    spectra = parsed("a.spg", omnic(VALUES))
    assert_read(spectra, unit="cm-1")
    assert [column[2] for column in spectra.labels.values()] == ["s2", "1900-01-01 00:02:00+00:00"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.0", opus((SAMPLE, VALUES[0]), (ABSORBANCE, VALUES[1]))[:-30], "cut short"),
        ("a.0", opus().replace(b"SNM\0\2\0\x0c\0", b"SNM\0\2\0\xfc\xff"), "parameters"),
        ("a.spc", spc(VALUES)[:-30], "declares 20 spectra"),
        ("a.spc", spc(VALUES, fields={4: ("I", 2**31)}), "the limit is"),
        ("a.spg", omnic(VALUES)[:-8], "declares 9 points, but holds 7"),
    ],
    ids=["opus", "endless", "spc", "vast", "omnic"],
)
def test_damage_is_named(name, data, cause, parsed):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        parsed(name, data)
