"""Writes small ELF files, archives and fatbins, laid out as nvcc's are but with no real code in them."""

import re
import struct

OBJECT, PROGRAM, LIBRARY = 1, 2, 3
X86_64, AARCH64, CUDA = 62, 183, 190
NEEDED, STRTAB, STRSZ, SONAME, RPATH, RUNPATH = 1, 5, 10, 14, 15, 29


def fatbin(*targets: str, ptx=(8, 0), abi=7) -> bytes:
    """Each target is named as for nvcc. The payloads are marked as compressed, and are junk."""
    entries = b""
    for target in targets:
        prefix, capability, suffix = re.fullmatch(r"(\w+)_(\d+)([af]?)", target).groups()
        kind, (major, minor) = {"sm": (2, (1, abi)), "compute": (1, ptx), "lto": (8, (1, 65))}[prefix]
        flags = 0x2011 | {"": 0, "a": 1 << 20, "f": 1 << 21}[suffix]
        fields = (kind, 0x101, 64, 24, 21, 0, minor, major, int(capability), 0, 0, flags, 0, 99)
        entries += struct.pack("<HHIQIIHHIIIQQQ", *fields) + b"\xa2" * 24
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def elf(sections=None, *, kind=LIBRARY, machine=X86_64, flags=0, abi=0, version=1, needed=(), **names) -> bytes:
    """`names` may give a soname, an rpath and a runpath. One segment maps the whole file."""
    tags = {"soname": SONAME, "rpath": RPATH, "runpath": RUNPATH}
    start = 64 + 2 * 56
    strings, dynamic = b"\0", b""
    for tag, text in [(NEEDED, name) for name in needed] + [(tags[key], text) for key, text in names.items()]:
        dynamic += struct.pack("<qQ", tag, len(strings))
        strings += str(text).encode() + b"\0"
    dynamic += struct.pack("<qQqQqQ", STRTAB, 0x1000 + start + len(dynamic) + 48, STRSZ, len(strings), 0, 0)

    sections = {**(sections or {}), ".shstrtab": b""}
    sections[".shstrtab"] = b"".join(b"\0" + name.encode() for name in sections) + b"\0"
    body, table, name_at = dynamic + strings, bytes(64), 1
    for name, content in sections.items():
        table += struct.pack("<IIQQQQIIQQ", name_at, 1, 2, 0, start + len(body), len(content), 0, 0, 1, 0)
        body += content
        name_at += len(name) + 1

    end, count = start + len(body), len(sections) + 1
    fields = (kind, machine, version, 0, 64, end, flags, 64, 56, 2, 64, count, count - 1)
    header = b"\x7fELF\2\1\1\0" + struct.pack("<B7xHHIQQQIHHHHHH", abi, *fields)
    load = struct.pack("<IIQQQQQQ", 1, 4, 0, 0x1000, 0, end, end, 1)
    return header + load + struct.pack("<IIQQQQQQ", 2, 4, start, 0, 0, len(dynamic), 0, 1) + body + table


def library(*fatbins: bytes, **options) -> bytes:
    return elf({".nv_fatbin": bytes(8).join(fatbins)}, **options)


def archive(**members: bytes) -> bytes:
    return b"!<arch>\n" + b"".join(
        f"{name + '/':48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
        for name, content in members.items()
    )
