"""Checks what macOS checks before it runs a program, since it is linked where none can run it.

The layouts are those of Apple's <mach-o/loader.h> and <kern/cs_blobs.h>.
"""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

from .project import OLDEST_MACOS, Failure, Target

_MAGIC, _EXECUTABLE, _MACOS = 0xFEEDFACF, 2, 1
_CPU = {"x64": 0x01000007, "arm64": 0x0100000C}
_LOAD_DYLIB, _CODE_SIGNATURE, _BUILD_VERSION = 0xC, 0x1D, 0x32
_CODE_DIRECTORY, _AD_HOC, _SHA256 = 0xFADE0C02, 2, 2

_SYSTEM_LIBRARIES = {
    "/usr/lib/libSystem.B.dylib",
    "/usr/lib/libcharset.1.dylib",
    "/usr/lib/libiconv.2.dylib",
    "/System/Library/Frameworks/CoreFoundation.framework/Versions/A/CoreFoundation",
    "/System/Library/Frameworks/Security.framework/Versions/A/Security",
}


def check(path: Path, target: Target) -> None:
    if problems := list(_problems(path.read_bytes(), target)):
        raise Failure(f"{path.name} for {target.triple} {', and '.join(problems)}")


def _problems(image: bytes, target: Target) -> Iterator[str]:
    magic, cpu, _, kind, count = struct.unpack_from("<5I", image)
    if (magic, cpu, kind) != (_MAGIC, _CPU[target.node_cpu], _EXECUTABLE):
        yield "is not a Mach-O executable for that processor"
        return
    oldest, signed, offset = None, False, 32
    libraries: set[str] = set()
    for _ in range(count):
        command, size, first, second = struct.unpack_from("<4I", image, offset)
        if command == _LOAD_DYLIB:
            library = image[offset + first : offset + size].partition(b"\0")[0].decode()
            if library not in _SYSTEM_LIBRARIES:
                yield f"loads {library}, which is not known to be on every Mac"
            if library in libraries:
                yield f"loads {library} twice"
            libraries.add(library)
        elif command == _BUILD_VERSION and first == _MACOS:
            oldest = f"{second >> 16}.{second >> 8 & 0xFF}"
        elif command == _CODE_SIGNATURE:
            signed = True
            if not _signature_holds(image, first):
                yield "does not match its signature"
        offset += size
    if oldest != OLDEST_MACOS:
        yield f"needs macOS {oldest}, where its wheel says {OLDEST_MACOS}"
    if target.node_cpu == "arm64" and not signed:
        yield "has no signature, without which macOS kills it"


def _signature_holds(image: bytes, start: int) -> bool:
    """Whether an ad hoc signature at `start` has the hash of every page before it."""
    directory = start + struct.unpack_from(">I", image, start + 16)[0]
    fields = struct.unpack_from(">9I4B", image, directory)
    magic, _, _, flags, hashes, _, _, pages, limit, _, algorithm, _, page_bits = fields
    if (magic, flags & _AD_HOC, algorithm, limit) != (_CODE_DIRECTORY, _AD_HOC, _SHA256, start):
        return False
    page = 1 << page_bits
    actual = b"".join(
        hashlib.sha256(image[at : min(at + page, limit)]).digest() for at in range(0, limit, page)
    )
    return actual == image[directory + hashes : directory + hashes + 32 * pages]
