"""Writes pickles opcode by opcode, and the two containers of torch.save() around them."""

import io
import pickle
import struct
import zipfile

ONE_AND_THREE = struct.pack("<2f", 1, 3)


def plain(value: object) -> bytes:
    """The opcodes that make a value, without a header or an end."""
    return pickle.dumps(value, 2)[2:-1]


def tuple_of(*parts: bytes) -> bytes:
    return pickle.MARK + b"".join(parts) + pickle.TUPLE


def named(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def call(module: str, name: str, *arguments: bytes) -> bytes:
    return named(module, name) + tuple_of(*arguments) + pickle.REDUCE


def storage(elements=2, key="0", kind="FloatStorage", *view: object) -> bytes:
    parts = [plain("storage"), named("torch", kind), *map(plain, [key, "cuda:0", elements, *view])]
    return tuple_of(*parts) + pickle.BINPERSID


def tensor(stored: bytes = storage(), offset=0, shape=(2,), strides=(1,)) -> bytes:
    return call("torch._utils", "_rebuild_tensor_v2", stored, *map(plain, [offset, shape, strides, False, {}]))


def whole(opcodes: bytes) -> bytes:
    return pickle.PROTO + b"\2" + opcodes + pickle.STOP


def state(value: bytes = tensor(), name="w") -> bytes:
    return whole(pickle.EMPTY_DICT + plain(name) + value + pickle.SETITEM)


def zip_of(members: dict[str, bytes], method=zipfile.ZIP_STORED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def zipped(description: bytes = state(), data=ONE_AND_THREE, method=zipfile.ZIP_STORED, **records: bytes) -> bytes:
    members = {"data.pkl": description, "data/0": data, **records}
    return zip_of({f"archive/{name}": content for name, content in members.items()}, method)


def legacy(description: bytes = state(), data=ONE_AND_THREE, elements=2, keys=("0",), version=1001) -> bytes:
    head = b"".join(whole(plain(value)) for value in [0x1950A86A20F9469CFC6C, version, {"little_endian": True}])
    return head + description + whole(plain(list(keys))) + struct.pack("<q", elements) + data
