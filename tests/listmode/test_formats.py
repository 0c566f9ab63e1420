"""Each container is written, gated and thinned, and read back, by code that shares nothing with the package's."""

from dataclasses import replace
from io import BytesIO

import h5py
import numpy as np
import petsird
import pydicom
import pytest

from mdpet_cli.breathing.schemes import Scheme
from mdpet_cli.errors import InputError
from mdpet_cli.listmode.describe import describe
from mdpet_cli.listmode.formats import open_scan
from mdpet_cli.listmode.gating import gate
from mdpet_cli.listmode.header import DOSE, Header
from mdpet_cli.listmode.signals import SignalChoice, find_breathing
from mdpet_cli.listmode.thinning import thin

PTD_END = b"LARGE_PET_LM_RAWDATA"


def in_gate_two(times_ms):
    return np.isin(times_ms // 1000, [2, 6, 10, 14])


def gate_and_thin(scan, steady, folder):
    """The paths of the second of four gates, and of the scan thinned to a quarter."""
    record = gate(scan, folder / "gates", replace(steady, check=False), Scheme(gates=4), chunk_records=5001)
    assert record["gates"][1]["share"] == pytest.approx(0.2, abs=1e-3)
    return folder / "gates" / record["gates"][1]["file"], folder / thin(scan, folder / "low", 0.25)["outputs"][0][
        "file"
    ]


def packets(words):
    wide, is_tag = words.astype(np.uint64), words >> 31 == 1
    tags = wide & 0xFFFF | 1 << 30 | (wide >> 16) << 32 | 1 << 63
    return np.where(is_tag, tags, wide & (1 << 30) - 1 | (wide >> 30) << 62 | 1 << 63).astype("<u8")


@pytest.mark.parametrize("words_per_packet", [1, 2])
def test_64_bit_packets(petlink, steady, tmp_path, words_per_packet):
    words = petlink.words(first_tick=70_000, tags=[(9, 0x80000000)])
    wide, singles = packets(words), np.flatnonzero(words == 0x80000000)
    wide[singles] |= 1 << 62  # a 56-bit tag, whose bits would read as time running backwards
    words[singles] = 0xFFFFFFFF
    scan = petlink.write(tmp_path, wide)
    scan.write_text(petlink.header(len(wide) * words_per_packet, bits=64))
    gated, low = gate_and_thin(scan, steady, tmp_path)
    events, times, _ = petlink.split(words)
    expected = wide[(words >> 31 == 1) | np.isin(words, events[in_gate_two(times)])]
    assert np.array_equal(np.fromfile(gated.with_suffix(""), "<u8"), expected)
    assert Header.read(gated).number("total listmode word counts") == len(expected) * words_per_packet
    assert describe(scan)["prompts"] == np.sum(events >> 30)
    assert describe(low)["cut_off"] is None
    np.roll(wide.view("<u4"), 1).tofile(tmp_path / "scan.l")
    with pytest.raises(InputError, match="out of step"):
        describe(scan)


def siemens_dicom(header, kind="PET_LISTMODE", words=None):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = "1.3.12.2.1107.5.9.1", "1.2.3"
    dataset.ImageType, dataset.PatientName = ["ORIGINAL", "PRIMARY", kind], "Doe^Jane"
    dataset.RadiopharmaceuticalInformationSequence = [tracer := pydicom.Dataset()]
    tracer.RadionuclideTotalDose = "4e8"
    dataset.add_new(0x00290010, "LO", "SIEMENS CSA NON-IMAGE")
    dataset.add_new(0x00291010, "OB", header.encode())
    dataset.add_new(0x00291020, "OB", b"<x><InjectedDose>100000000.00</InjectedDose></x>")
    dataset.add_new(0x7FE10010, "LO", "SIEMENS CSA NON-IMAGE")
    dataset.add_new(0x7FE11010, "OB", bytes(10_240) if words is None else words.tobytes())
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


def unwrap(path, container):
    content = path.read_bytes()
    if container.startswith("ptd"):
        start = content.index(b"DICM") - 128
        if container == "ptd":
            assert content[-24:] == (len(content) - start - 24).to_bytes(4, "little") + PTD_END
        dicom = content[start:-24] if container == "ptd" else content[start:]
        return pydicom.dcmread(BytesIO(dicom)), np.frombuffer(content[:start], "<u4")
    dataset = pydicom.dcmread(path)
    assert path.with_suffix(".bf").exists() == (container == "bf")
    data = path.with_suffix(".bf").read_bytes() if container == "bf" else dataset[0x7FE11010].value
    return dataset, np.frombuffer(data, "<u4")


@pytest.mark.parametrize("container", ["ptd", "ptd without its end", "bf", "inside", "large inside"])
def test_siemens_wrappers(petlink, steady, tmp_path, container):
    words = petlink.words(per_ms=20 if container == "large inside" else 3)
    dicom = siemens_dicom(petlink.header(len(words)), words=words if "inside" in container else None)
    scan = tmp_path / {"p": "scan.ptd", "b": "scan.bf"}.get(container[0], "scan.IMA")
    if container == "bf":
        (tmp_path / "scan.dcm").write_bytes(dicom)
    closing = len(dicom).to_bytes(4, "little") + PTD_END if container == "ptd" else b""
    scan.write_bytes({"p": words.tobytes() + dicom + closing, "b": words.tobytes()}.get(container[0], dicom))
    gated, low = (unwrap(path, container) for path in gate_and_thin(scan, steady, tmp_path))
    events, times, _ = petlink.split(words)
    assert np.array_equal(petlink.split(gated[1])[0], events[in_gate_two(times)])
    for (dataset, written), keep, xml in ((gated, 1, b">100000000.00<"), (low, 0.25, b">025000000.00<")):
        header = Header(scan, dataset[0x00291010].value.decode())
        assert (header.number("total listmode word counts"), header.number(DOSE)) == (len(written), 4e8 * keep)
        assert dataset.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose == 4e8 * keep
        assert xml in dataset[0x00291020].value and dataset.PatientName == "Doe^Jane"
    assert len({"1.2.3", gated[0].SOPInstanceUID, low[0].SOPInstanceUID}) == 3
    assert "Doe" not in str(describe(scan))
    scan.write_bytes(scan.read_bytes()[:-20_000])
    with pytest.raises(InputError, match="cut off"):
        open_scan(scan)


def test_other_siemens_files_are_told_apart(petlink, tmp_path):
    (tmp_path / "norm.ptd").write_bytes(dicom := siemens_dicom(petlink.header(9), "PET_CALIBRATION"))
    with pytest.raises(InputError, match="holds PET_CALIBRATION"):
        open_scan(tmp_path / "norm.ptd")
    (tmp_path / "norm.dcm").write_bytes(dicom)
    assert describe(tmp_path / "norm.dcm") is None
    (tmp_path / "scan.dcm").write_bytes(siemens_dicom(petlink.header(9)))
    with pytest.raises(InputError, match=r"scan\.bf"):
        open_scan(tmp_path / "scan.dcm")


@pytest.mark.parametrize("real", ["<f4", "<f8"])
def test_castor(steady, tmp_path, real):
    layout = [("ms", "<u4"), ("kind", "u1"), ("randoms", real), ("norm", real), ("lines", "<u2"), ("ids", "<u4", 4)]
    events = np.ones(15_000, layout)
    events["ms"] = 5000 + np.sort(np.random.default_rng(0).integers(20_000, size=15_000))
    events["ids"][:, 0] = np.arange(15_000)
    events.tofile(tmp_path / "scan.Cdf")
    (tmp_path / "scan.Cdh").write_text(
        "Scanner name: X\nData filename: scan.Cdf\nNumber of events: 15000\nData mode: list-mode\nData type: PET\n"
        "Start time (s): 5\nDuration (s): 20\nCalibration factor: 3\nMaximum number of lines per event: 2\n"
        "Coincidence kind flag: 1\nRandom correction flag: 1\nNormalization correction flag: 1\n"
        "Scatter correction flag: 0\n"
    )
    gated, low = gate_and_thin(tmp_path / "scan.Cdf", steady, tmp_path)
    expected = events[in_gate_two(events["ms"] - 5000)]
    expected["randoms"] = 0.2
    assert gated.with_suffix(".Cdf").read_bytes() == expected.tobytes()
    assert f"Data filename: gate-02.Cdf\nNumber of events: {len(expected)}\n" in gated.read_text()
    assert "Calibration factor: 3\n" in gated.read_text() and "Calibration factor: 12\n" in low.read_text()
    assert set(np.fromfile(low.with_suffix(".Cdf"), layout)["randoms"]) == {0.25}
    for cut in (events[:7000], np.tile(events, 3)):
        cut.tofile(tmp_path / "scan.Cdf")
        with pytest.raises(InputError, match="cut off"):
            open_scan(tmp_path / "scan.Cdh")


def write_ge(path, words, duration_ms=20_000, compressed=0):
    with h5py.File(path, "w") as file:
        file["ListData/listData"] = np.asarray(words, "<u2").ravel().view(np.uint8)
        file["HeaderData/RDFConfiguration/fileVersion/majorVersion"] = np.uint32([9])
        file["HeaderData/ListHeader/isListCompressed"] = np.uint32([compressed])
        file["HeaderData/AcqStats/frameDuration"] = np.uint32([duration_ms])
        file["HeaderData/AcqStats/totalPrompts"] = np.uint32([1])
        file["HeaderData/ExamData/tracerActivity"] = np.float32([200])
        file["Singles/CrystalSingles/sample1"] = [1, 2, 3]
    return path


def test_ge(steady, tmp_path):
    stream, expected = [], []
    for ms in range(20_000):
        tags = [0b001, (65_000 + ms) & 0xFFFF, (65_000 + ms) >> 16]
        tags += {0: [0b0011_010, 0, 0, 1], 1: [0b0001_011, *[5] * 7]}.get(ms % 999, [])
        stream += [*tags, 0b101, ms, 0]
        expected += tags + [0b101, ms, 0] * (ms // 1000 in (2, 6, 10, 14))
    gated, low = gate_and_thin(write_ge(tmp_path / "LIST0000.BLF", stream), steady, tmp_path)
    with h5py.File(gated) as first, h5py.File(low) as second:
        assert first["ListData/listData"][:].view("<u2").tolist() == expected
        assert first["HeaderData/AcqStats/totalPrompts"][0] == 4000
        assert [file["HeaderData/ExamData/tracerActivity"][0] for file in (first, second)] == [200, 50]
        assert second["Singles/CrystalSingles/sample1"][:].tolist() == [1, 2, 3]
    for words, compressed, message in ((stream, 1, "uncompressed"), (stream[:-1], 0, "middle of a record")):
        with pytest.raises(InputError, match=message):
            thin(write_ge(tmp_path / "bad.BLF", words, compressed=compressed), tmp_path / "x", 0.5)


def moving_rings(time_s, per_step):
    """The breathing at these times, and the rings, of 32, of events from a blob that follows it."""
    breathing = np.sin(np.pi * time_s / 4) ** 4
    rings = np.random.default_rng(0).normal(17 - 3 * breathing[:, None], 3, (len(time_s), per_step))
    return breathing, np.clip(np.rint(rings), 0, 31).astype(int)


def test_ge_events_give_a_signal(tmp_path):
    breathing, rings = moving_rings(time_s := np.arange(3000) / 100, 10)
    records = np.stack([np.full_like(rings, 0b101), rings, rings], axis=-1)
    records[:, 0] = np.stack([np.ones(3000), 10 * np.arange(3000) + 1, np.zeros(3000)], axis=-1)
    trace = find_breathing(open_scan(write_ge(tmp_path / "a.BLF", records, 30_000)), SignalChoice()).trace
    assert np.corrcoef(np.interp(time_s, trace.time_s + trace.offset_s, trace.amplitude), breathing)[0, 1] > 0.9


def write_petsird(path, with_trace, block_ms=20):
    def moved(x, z):
        return petsird.RigidTransformation(matrix=np.float32([[1, 0, 0, x], [0, 1, 0, 0], [0, 0, 1, z]]))

    elements = petsird.ReplicatedBoxSolidVolume(
        object=petsird.BoxSolidVolume(shape=petsird.BoxShape(corners=[petsird.Coordinate()] * 8)),
        transforms=[moved(0, 4 * ring) for ring in range(32)],
    )
    modules = petsird.ReplicatedDetectorModule(
        object=petsird.DetectorModule(detecting_elements=elements), transforms=[moved(300, 0), moved(-300, 0)]
    )
    scanner = petsird.ScannerInformation(
        scanner_geometry=petsird.ScannerGeometry(replicated_modules=[modules]),
        event_energy_bin_edges=[petsird.BinEdges(edges=np.float32([430, 650]))],
        detection_efficiencies=petsird.DetectionEfficiencies(calibration_factor=8),
    )
    exam = petsird.ExamInformation(
        external_signals=[petsird.ExternalSignal(type=petsird.ExternalSignalTypeEnum.RESP_TRACE, id=3)],
        radiopharmaceuticals=[petsird.DICOMRadiopharmaceuticalInformation(radionuclide_total_dose=200)],
    )
    starts, blocks = np.arange(0, 20_000, block_ms), []
    for start, level, rings in zip(starts.tolist(), *moving_rings((starts + 10) / 1000, 8), strict=True):
        interval = petsird.TimeInterval(start=500 + start, stop=500 + start + block_ms)
        events = [petsird.CoincidenceEvent(detection_bins=[32 + ring, ring], tof_idx=start) for ring in rings.tolist()]
        if with_trace:
            block = petsird.ExternalSignalTimeBlock(time_interval=interval, signal_id=3, signal_values=[level])
            blocks.append(petsird.TimeBlock.ExternalSignalTimeBlock(block))
        block = petsird.EventTimeBlock(
            time_interval=interval, prompt_events=[[events[1:]]], delayed_events=[[events[:1]]]
        )
        blocks.append(petsird.TimeBlock.EventTimeBlock(block))
    with petsird.BinaryPETSIRDWriter(str(path)) as writer:
        writer.write_header(petsird.Header(scanner=scanner, exam=exam if with_trace else None))
        writer.write_time_blocks(blocks)
    return blocks


def read_petsird(path):
    with petsird.BinaryPETSIRDReader(str(path)) as reader:
        return reader.read_header(), list(reader.read_time_blocks())


def test_petsird(steady, tmp_path):
    write_petsird(scan := tmp_path / "scan.petsird", with_trace=True)
    gated, low = map(read_petsird, gate_and_thin(scan, steady, tmp_path))
    for old, new in zip(read_petsird(scan)[1], gated[1], strict=True):
        if hasattr(old.value, "prompt_events") and not in_gate_two(old.value.time_interval.start - 500):
            old.value.prompt_events = old.value.delayed_events = [[[]]]
        assert old == new
    assert [header.exam.radiopharmaceuticals[0].radionuclide_total_dose for header, _ in (gated, low)] == [200, 50]
    facts = describe(scan)
    assert (facts["prompts"], facts["delayeds"], facts["breathing_waveform_tags"]) == (7000, 1000, 1000)
    found = find_breathing(open_scan(scan), SignalChoice())
    assert (found.trace.format, found.trace.offset_s) == ("waveform tags", 0)
    assert found.events.strength > 2


def test_petsird_without_a_dose_and_with_faults(steady, tmp_path):
    write_petsird(scan := tmp_path / "scan.bin", with_trace=False, block_ms=500)
    thin(scan, tmp_path / "low", 0.25)
    assert read_petsird(tmp_path / "low.bin")[0].scanner.detection_efficiencies.calibration_factor == 2
    with pytest.raises(InputError, match="too coarse"):
        gate(scan, tmp_path / "gates", steady)
    content = scan.read_bytes()
    for damaged, message in ((content[:-50], "cut off"), (content.replace(b"timeBlocks", b"timeChunks"), "version")):
        scan.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            describe(scan)
