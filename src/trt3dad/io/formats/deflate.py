"""ZIP members through ISA-L. With zlib, packing a large scan takes about as long as judging it.

zipfile has no hook for a codec, so a member's own is swapped. Its limits and checksums stay in force.
"""

from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

try:
    from isal import isal_zlib as codec
except ImportError:  # it is built for x86-64 and aarch64 only
    import zlib as codec  # type: ignore[no-redef, unused-ignore]

_FAST_LEVEL = 1
_NO_HEADER = -15


def open_member(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    file = archive.open(member)
    if member.compress_type == ZIP_DEFLATED:
        vars(file)["_decompressor"] = codec.decompressobj(_NO_HEADER)
    return file


def add_member(archive: ZipFile, name: str) -> IO[bytes]:
    member = ZipInfo(name)
    member.compress_type = ZIP_DEFLATED
    file = archive.open(member, "w", force_zip64=True)
    vars(file)["_compressor"] = codec.compressobj(_FAST_LEVEL, wbits=_NO_HEADER)
    return file
