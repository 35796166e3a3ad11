"""Compressed files and zip archives, unpacked within the limits."""

import io
import zipfile
import zlib

import pyarrow as pa

from finetide.data.readers.table import check_unpacked_size
from finetide.data.sources.listing import (
    File,
    format_of,
    require_mostly_data,
    require_no_unread_data,
    sort_out,
)
from finetide.errors import UserError

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def decompressed(content: bytes, name: str) -> bytes:
    if not (start := next(filter(content.startswith, _CODECS), None)):
        return content
    unpacked = io.BytesIO()
    try:
        with pa.input_stream(pa.py_buffer(content), _CODECS[start]) as file:
            while chunk := file.read(2**22):
                unpacked.write(chunk)
                check_unpacked_size(name, len(content), unpacked.tell())
    except OSError as error:
        raise UserError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
    return unpacked.getvalue()


def is_archive(content: bytes, name: str) -> bool:
    """A workbook is a zip file too."""
    if not content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return False
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        return format_of(name) == "zip"
    return not {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(names)


def members(content: bytes, name: str, ignore: list[str] | None) -> dict[File, bytes]:
    """The data files of an archive, named and sorted as those of a folder are."""
    found = _extract(content, name, may_nest=True)
    listing = sort_out([File(path, path, size=len(found[path])) for path in found])
    if not listing.files:
        seen = f" It holds only {', '.join(list(listing.ignored)[:5])}." if listing.ignored else ""
        raise UserError(f"{name} holds no data file.{seen} Give an archive of the data itself.")
    require_mostly_data(listing, name)
    require_no_unread_data(listing, ignore or ())
    return {file: found[file.location] for file in listing.files}


def _extract(content: bytes, name: str, may_nest: bool) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        items = [item for item in archive.infolist() if not item.is_dir()]
        check_unpacked_size(name, len(content), sum(item.file_size for item in items))
        size = 0
        for item in items:
            path = item.filename.replace("\\", "/").removeprefix("./")
            inner = {path: decompressed(archive.read(item), f"{name}/{path}")}
            if may_nest and format_of(path) == "zip" and not path.startswith("__MACOSX"):
                packed = _extract(inner[path], f"{name}/{path}", may_nest=False)  # as Kaggle's are
                inner = {f"{path}/{below}": packed[below] for below in packed}
            size += sum(map(len, inner.values()))
            check_unpacked_size(name, len(content), size)
            found |= inner
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise UserError(
            f"{name} cannot be unpacked ({error}). Copy it again, or unpack it and give the folder."
        ) from error
    return found
