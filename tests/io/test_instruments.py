"""Instruments' formats, in small files that are written here to their published layouts."""

import struct
import sys

import numpy as np
import pytest
import tifffile

from odin_fast import read
from odin_fast.io.reading import entry
from tests.io.test_arrays import AXIS, CUBE, VALUES


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(entry, "SMALL", 0)


def assert_read(spectra, values=VALUES, axis=AXIS, unit=None, image=None):
    np.testing.assert_array_equal(spectra.values, values)
    assert spectra.axis is None if axis is None else spectra.axis == pytest.approx(axis)
    assert (spectra.axis_unit, spectra.image_shape) == (unit, image)


def packed(size, fields):
    block = bytearray(size)
    for offset, (layout, *values) in fields.items():
        struct.pack_into(f"<{layout}", block, offset, *values)
    return bytes(block)


def spe(frames, footer="", **fields):
    shape = {42: ("H", 9), 108: ("h", 3), 656: ("H", 5), 1446: ("i", 4)}
    version = {1992: ("f", 3 if footer else 2.5), 678: ("Q", 4100 + len(frames))}
    more = {int(offset[1:]): field for offset, field in fields.items()}
    return packed(4100, shape | version | more) + frames + footer.encode()


def test_spe_2_with_a_binned_region(tmp_path):
    region = "h6H", 1, 11, 28, 2, 1, 5, 1
    whole = spe(CUBE.tobytes(), _1510=region, _3101=("B", 1), _3263=("2d", 1187.5, -25))
    (tmp_path / "a.SPE").write_bytes(whole)
    spectra = read(tmp_path / "a.SPE")
    assert_read(spectra)
    assert (spectra.labels["frame"][7], spectra.labels["strip"][7]) == (2, 3)
    (tmp_path / "a.SPE").write_bytes(spe(CUBE.tobytes()))
    assert_read(read(tmp_path / "a.SPE"), axis=None)
    with pytest.raises(ValueError, match="layout='columns' does not apply"):
        read(tmp_path / "a.SPE", layout="columns")
    with pytest.raises(ValueError, match="key='dark' does not apply"):
        read(tmp_path / "a.SPE", key="dark")
    (tmp_path / "a.SPE").write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="declares 4 frames"):
        read(tmp_path / "a.SPE")


def test_spe_3_with_time_stamps_and_part_of_the_sensor(tmp_path):
    footer = f"""<SpeFormat xmlns="urn:spe"><DataFormat>
        <DataBlock type="Frame" count="4" size="90" stride="98">
        <DataBlock type="Region" width="9" height="5"/></DataBlock></DataFormat><Calibrations>
        <WavelengthMapping><Wavelength>1000,950,{",".join(map(str, AXIS))},450</Wavelength>
        </WavelengthMapping><SensorMapping x="2" xBinning="1"/></Calibrations></SpeFormat>"""
    frames = b"".join(frame.tobytes() + b"timestmp" for frame in CUBE)
    (tmp_path / "a.spe").write_bytes(spe(frames, footer))
    assert_read(read(tmp_path / "a.spe"), unit="nm")


def wdf(x, y):
    def block(name, body):
        return name + struct.pack("<iq", 0, 16 + len(body)) + body

    header = packed(512, {0x3C: ("iqqiiii", 9, 20, 20, 1, 1, 9, 2), 0x9C: ("f", 18797)})
    origins = [struct.pack("<ii16s20d", kind, 5, b"", *place) for kind, place in ((3, x), (4, y))]
    return b"".join(
        [
            block(b"WDF1", header[16:]),
            block(b"DATA", VALUES.astype("<f4").tobytes()),
            block(b"XLST", struct.pack("<ii9f", 1, 1, *AXIS)),
            block(b"ORGN", struct.pack("<i", 2) + b"".join(origins)),
            block(b"WMAP", struct.pack("<8x6fii", 0, 0, 0, 1, 1, 0, 5, 4)),
        ]
    )


def test_wdf_maps(tmp_path):
    y, x = np.divmod(np.arange(20), 5)
    (tmp_path / "a.wdf").write_bytes(wdf(x, y) + bytes(64))
    spectra = read(tmp_path / "a.wdf")
    assert_read(spectra, unit="cm-1", image=(4, 5))
    np.testing.assert_array_equal(spectra.positions, np.c_[x, y])
    np.testing.assert_array_equal(spectra.shard(1, 2).positions, np.c_[x, y][10:])
    (tmp_path / "a.wdf").write_bytes(wdf(*np.divmod(np.arange(20), 4)))
    assert_read(read(tmp_path / "a.wdf"), unit="cm-1")


def envi(folder, cube, interleave="bsq", more=""):
    order = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}[interleave]
    (folder / "cube.dat").write_bytes(b"skip" + cube.transpose(order).astype(">u2").tobytes())
    (folder / "cube.hdr").write_text(
        "ENVI\nsamples = 5\nlines = 4\nbands = 9\nheader offset = 4\ndata type = 12\n"
        f"interleave = {interleave.upper()}\nbyte order = 1\nwavelength units = Nanometers\n"
        f"wavelength = {{\n{', '.join(map(str, AXIS))}}}\n{more}"
    )


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("name", ["cube.hdr", "cube.dat", ""])
def test_envi_stays_on_disk(interleave, name, tmp_path):
    envi(tmp_path, CUBE, interleave)
    spectra = read(tmp_path / name)
    assert_read(spectra, unit="nm", image=(4, 5))
    assert type(spectra.values) is not np.ndarray


def test_envi_bad_bands_and_no_data(tmp_path):
    cube = CUBE.copy()
    cube[0, 1], cube[:, :, 0] = 7, 7
    notes = "bbl = {0,1,1,1,1,1,1,1,0}\ndata ignore value = 7\nreflectance scale factor = 4\n"
    envi(tmp_path, cube, more=notes)
    with pytest.warns(UserWarning, match="left out (the 2 bands|1 of 20)"):
        spectra = read(tmp_path / "cube.hdr", drop_bad_rows=True)
    assert_read(spectra, np.delete(VALUES, 1, 0)[:, 1:8] / 4, AXIS[1:8], "nm", (4, 5))
    (tmp_path / "cube.dat").write_bytes(bytes(99))
    with pytest.raises(ValueError, match=r"declares 364 bytes, but cube\.dat has 99"):
        read(tmp_path / "cube.hdr")
    (tmp_path / "cube.dat").unlink()
    with pytest.raises(ValueError, match="must lie beside it"):
        read(tmp_path / "cube.hdr")


def test_envi_headers_as_other_programs_write_them(tmp_path):
    envi(tmp_path, CUBE.byteswap(), more="description = {10 µm,\n bands = 3}\n; bands = 2\n")
    header = (tmp_path / "cube.hdr").read_text().replace("byte order = 1\n", "")
    for encoding in ("latin-1", "utf-8-sig"):
        (tmp_path / "cube.hdr").write_text(header.replace("lines =", "Lines\t="), encoding)
        assert_read(read(tmp_path / "cube.hdr"), unit="nm", image=(4, 5))
    for line, other, cause in (
        ("type = 12", "type = 1", "declares 184 bytes, but cube.dat has 364"),
        ("type = 12", "type = 6", "none of real numbers"),
        ("interleave = BSQ", "", "must give the interleave"),
        ("lines = 4", "", "must give 'lines'"),
        ("ENVI", "ENVI\nmajor frame offsets = {0, 8}", "has major frame offsets"),
    ):
        (tmp_path / "cube.hdr").write_text(header.replace(line, other))
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / "cube.hdr")


def test_tiff_stacks(tmp_path):
    path, pages = tmp_path / "a.tif", np.moveaxis(CUBE, 2, 0)
    tifffile.imwrite(path, pages, imagej=True, metadata={"Labels": [f"{a:g} nm" for a in AXIS]})
    assert_read(read(path), unit="nm", image=(4, 5))
    tifffile.imwrite(path, CUBE, photometric="minisblack", planarconfig="contig")
    assert_read(read(path), axis=None, image=(4, 5))
    tifffile.imwrite(path, CUBE, photometric="minisblack")
    assert_read(read(path, layout="rows"), axis=None, image=(4, 5))
    tifffile.imwrite(path, VALUES)
    assert_read(read(path), axis=None)
    for page in pages:
        tifffile.imwrite(tmp_path / "b.tif", page, append=True)
    assert_read(read(tmp_path / "b.tif"), axis=None, image=(4, 5))
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, compression="zlib", metadata=None)
    assert_read(read(path), axis=None, image=(4, 5))
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ValueError, match=r"a\.tif"):
        read(path)


def test_a_folder_says_which_instruments_files_it_passed_over(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    for name in ("a.spe", "b.spe"):
        (tmp_path / name).write_bytes(spe(CUBE.tobytes()))
    with pytest.warns(UserWarning, match=r"passed over b\.spe;"):
        assert len(read(tmp_path)) == 20
    (tmp_path / "c.spe").write_bytes(spe(CUBE.tobytes()))
    with pytest.raises(ValueError, match=r"\(b\.spe, c\.spe\) beside .*\(a\.npy\); name the"):
        read(tmp_path)
    (tmp_path / "a.npy").unlink()
    assert len(read(tmp_path)) == 60


@pytest.mark.parametrize("suffix", ["spe", "wdf", "tif", "hdr", "jdx", "hspy", "spc", "spa", "0"])
def test_a_file_that_is_not_what_it_says(suffix, tmp_path):
    name = f"a.{suffix}"
    (tmp_path / name).write_bytes(bytes(range(1, 200)))
    with pytest.raises(ValueError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.srs", b"Spectral Exte File", "OMNIC series; split it"),
        ("a.spc", b"\0M", "not in the SPC format .* since 1996; export it"),
        ("a.dat", b"SIMPLE  =  T", "FITS.*astropy"),
        ("a.parquet", b"PAR1", "Parquet.*pandas"),
        ("a.nc", b"CDF\x01", "netCDF 3.*nccopy"),
        ("a.npy.gz", b"\x1f\x8b", "unpack it"),
    ],
)
def test_other_formats_are_refused_by_name(name, start, advice, tmp_path):
    (tmp_path / name).write_bytes(start + bytes(40))
    with pytest.raises(ValueError, match=advice):
        read(tmp_path / name)


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "odin_fast.io.reading.formats.opus", raising=False)
    monkeypatch.setitem(sys.modules, "brukeropus", None)
    (tmp_path / "a.0").write_bytes(b"\n\n\xfe\xfe")
    with pytest.raises(ValueError, match=r"needs brukeropus.*pip install 'odin-fast\[formats\]'"):
        read(tmp_path / "a.0")
