"""pytorch_model.bin: files that PyTorch wrote, files that were packed again, and files that mean harm."""

import json
import pickle
import pickletools
import shutil
import struct
import zipfile

import pytest
from torch_pickles import ONE_AND_THREE, call, legacy, named, plain, state, storage, tensor, whole, zip_of, zipped
from weight_probe import SAMPLES, WeightProbe, expected_in

EXPECTED = expected_in(SAMPLES)
FILES = [f"{container}-{protocol}.bin" for container in ("zip", "legacy") for protocol in range(2, 6)]
both_containers = pytest.mark.parametrize("contain", [zipped, legacy])


@pytest.fixture
def probe(unspool_bin, tmp_path) -> WeightProbe:
    return WeightProbe(unspool_bin, tmp_path)


def values(probe, content: bytes) -> list[float]:
    probe.file.write_bytes(content)
    return probe.read({"w": [2]})["w"]["values"]


def members_of(sample: str) -> dict[str, bytes]:
    with zipfile.ZipFile(SAMPLES / sample) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("file", FILES)
def test_what_pytorch_wrote(probe, file):
    shutil.copy(SAMPLES / file, probe.file)
    assert probe.read_like(EXPECTED) == EXPECTED


@pytest.mark.parametrize(
    ("name", "words"), [("torch.int64", "has type torch.LongStorage"), ("float8", "has type torch.float8_e4m3fn")]
)
def test_another_type_is_refused_only_as_a_weight(probe, name, words):
    assert words in probe.error((SAMPLES / "zip-3.bin").read_bytes(), name)


def test_a_deflated_copy(probe):
    probe.file.write_bytes(zip_of(members_of("zip-2.bin"), zipfile.ZIP_DEFLATED))
    assert probe.read_like(EXPECTED) == {name: tensor | {"place": "copied"} for name, tensor in EXPECTED.items()}


def test_members_beyond_four_gibibytes(probe):
    with probe.file.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for i, (name, content) in enumerate(members_of("zip-2.bin").items()):
            if i == 1:
                archive.start_dir = file.seek(5 << 30)  # A hole, which takes no room on the disk.
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(content)
    try:
        assert probe.read_like(EXPECTED) == EXPECTED
    finally:
        probe.file.unlink()


def test_shards_and_which_file_wins(probe):
    (probe.folder / "a.bin").write_bytes(zipped())
    (probe.folder / "b.bin").write_bytes(legacy(state(tensor(offset=1, shape=(1,)), "v")))
    (probe.folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"w": "a.bin", "v": "b.bin"}}))
    assert [tensor["values"] for tensor in probe.read({"w": [2], "v": [1]}).values()] == [[1, 3], [3]]
    assert values(probe, zipped(data=struct.pack("<2f", 5, 6))) == [5, 6]

    header = json.dumps({"w": {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]}}).encode()
    (probe.folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2d", 7, 8))
    assert values(probe, b"never opened") == [7, 8]


def test_an_ordered_dict_of_python_2(probe):
    pair = pickle.EMPTY_LIST + pickle.MARK + pickle.SHORT_BINSTRING + b"\1w" + tensor() + pickle.APPENDS
    description = whole(call("collections", "OrderedDict", pickle.EMPTY_LIST + pair + pickle.APPEND))
    assert values(probe, legacy(description)) == [1, 3]


@both_containers
@pytest.mark.parametrize("way", ["global", "stack global", "inst", "unused"])
def test_any_other_global_is_named_and_never_run(probe, contain, way):
    made = probe.folder / "made"
    path = plain(str(made))
    opcodes = {
        "global": call("os", "mkdir", path),
        "stack global": plain("os") + plain("mkdir") + pickle.STACK_GLOBAL + path + pickle.TUPLE1 + pickle.REDUCE,
        "inst": pickle.MARK + path + pickle.INST + b"os\nmkdir\n",
        "unused": call("os", "mkdir", path) + pickle.EMPTY_DICT,
    }[way]
    assert "refers to os.mkdir" in probe.error(contain(whole(opcodes)))
    assert not made.exists()
    pickle.loads(whole(opcodes))
    assert made.exists()


def test_opcodes_are_read_as_pickletools_describes_them_or_refused(probe):
    samples = [pickle.dumps(value, protocol) for protocol in (3, 5) for value in every_plain_value()]
    used = {opcode.name for sample in samples for opcode, _, _ in pickletools.genops(sample)}
    for sample in samples:
        beside = pickle.EMPTY_DICT + plain("other") + sample[2:-1] + pickle.SETITEM + plain("w") + tensor()
        assert values(probe, zipped(whole(beside + pickle.SETITEM))) == [1, 3]
    for_tensors = {"GLOBAL", "STACK_GLOBAL", "INST", "REDUCE", "BUILD", "BINPERSID", "BINSTRING", "SHORT_BINSTRING"}
    for opcode in pickletools.opcodes:
        if opcode.name not in used | for_tensors:
            code = opcode.code.encode("latin-1")
            assert f"opcode {code[0]:#04x} at offset 2" in probe.error(zipped(whole(code))), opcode.name


def every_plain_value() -> list:
    words = [str(i) for i in range(300)]
    numbers = [None, True, False, 1, 300, -1, 2**40, -(2**70), 0.5]
    return [
        numbers,
        [words, words[0], words[-1]],
        ["x" * 300, b"x", b"x" * 300],
        [(), (1,), (1, 2), (1, 2, 3)],
        {1: [(1, 2, 3, 4)], 2: {3: 4}},
    ]


@both_containers
def test_depth_and_cycles_do_no_harm(probe, contain):
    deep = pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000
    cycle = pickle.EMPTY_LIST + pickle.BINPUT + b"\xff" + pickle.BINGET + b"\xff" + pickle.APPEND
    entries = plain("deep") + deep + plain("cycle") + cycle + plain("w") + tensor()
    assert values(probe, contain(whole(pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS))) == [1, 3]


def repeated(count: int) -> bytes:
    kept = plain("w") + pickle.BINPUT + b"\xfe" + tensor() + pickle.BINPUT + b"\xff"
    again = pickle.BINGET + b"\xfe" + pickle.BINGET + b"\xff"
    return whole(pickle.EMPTY_DICT + pickle.MARK + kept + again * count + pickle.SETITEMS)


BAD_PICKLES = {
    "beyond the 2 elements": state(tensor(offset=1)),
    "beyond the 2 elements of": state(tensor(shape=(3, 3), strides=(2**62, 2**62))),
    "list of strides is malformed": state(tensor(offset=1, strides=(-1,))),
    "strides is malformed": state(tensor(strides=(1, 1))),
    "offset is malformed": state(tensor(offset=2**64)),
    "shape is malformed": state(tensor(shape=(1,) * 17)),
    "size is malformed": state(tensor(storage(2**62))),
    "type of an element": state(tensor(storage(kind="Tensor"))),
    "views of storages": state(tensor(storage(2, "0", "FloatStorage", ("1", 0, 1)))),
    "tensor w: damaged: its description": state(tensor() + plain({}) + pickle.BUILD),
    "name is longer than 512": state(name="w" * 513),
    "more than 65536 tensors": repeated(65536),
    "more than 2097152 opcodes": whole(pickle.MARK * 2**21),
    "takes 4294967295 bytes": whole(pickle.BINUNICODE + b"\xff" * 4),
    "never kept": whole(pickle.LONG_BINGET + b"\xff" * 4),
    "runs out of values": whole(pickle.NONE + pickle.MARK + pickle.TUPLE1),
    "lacks a mark": whole(pickle.TUPLE),
    "key without a value": whole(pickle.EMPTY_DICT + pickle.MARK + pickle.NONE + pickle.SETITEMS),
    "protocol 6": b"\x80\6.",
    "refers to ?[2J.x,": whole(named("\x1b[2J", "x")),
}


@both_containers
@pytest.mark.parametrize("words", BAD_PICKLES)
def test_a_bad_pickle(probe, contain, words):
    assert words in probe.error(contain(BAD_PICKLES[words]))


def announcing(size: int) -> bytes:
    """A deflated storage of 8 bytes, whose entry in the directory claims another size."""
    content = bytearray(zipped(state(tensor(storage(size // 4), strides=(0,))), method=zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, size)
    return bytes(content)


def with_wrong_checksum() -> bytes:
    content = bytearray(zipped(method=zipfile.ZIP_DEFLATED))
    content[content.rindex(b"PK\1\2") + 16] ^= 1
    return bytes(content)


BAD_FILES = {
    "truncated: it has only 0 bytes": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "neither a zip file nor a pickle": b"<!DOCTYPE html>",
    "not one of torch.save()": pickle.dumps({"w": [1, 3]}),
    "version 1002": legacy(version=1002),
    "has 3 elements, not 2": legacy(elements=3),
    "storage '0' is missing": legacy(keys=[]),
    "storage '1' belongs to no tensor": legacy(keys=["1"]),
    "no member archive/data.pkl": zip_of({"archive/other": b""}),
    "no member archive/data/1": zipped(state(tensor(storage(key="1")))),
    "has 4 bytes, not 8": zipped(data=ONE_AND_THREE[:4]),
    "byte order is 'big'": zipped(byteorder=b"big"),
    "neither stored nor deflated": zipped(method=zipfile.ZIP_BZIP2),
    "more than the file can hold": announcing(1 << 31),
    "data/0 cannot be read": announcing(4),
    "archive/data/0 cannot be read": announcing(12),
    "CRC error": with_wrong_checksum(),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_container(probe, words):
    assert words in probe.error(BAD_FILES[words])


def test_strides_cannot_blow_a_small_file_up(probe):
    huge = (1 << 24, 1 << 24)
    assert "strides repeat" in probe.error(zipped(state(tensor(shape=huge, strides=(0, 0)))), shape=huge)


@both_containers
def test_a_truncated_file(probe, contain):
    content = contain()
    assert values(probe, content) == [1, 3]
    for size in range(len(content) - 1, 0, -29):
        assert "truncated" in probe.error(content[:size]), size
