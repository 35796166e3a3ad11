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

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}  # by a file's first bytes
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype", "xl/workbook.xml"}
_CHUNK_BYTES = 2**22


def decompressed(content: bytes, name: str) -> bytes:
    """Unpack gzip or zstd. Any other content is returned as it is."""
    start = next(filter(content.startswith, _CODECS), None)
    if start is None:
        return content

    unpacked = io.BytesIO()
    try:
        with pa.input_stream(pa.py_buffer(content), _CODECS[start]) as file:
            while chunk := file.read(_CHUNK_BYTES):
                unpacked.write(chunk)
                check_unpacked_size(name, len(content), unpacked.tell())
    except OSError as error:
        raise UserError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
    return unpacked.getvalue()


def is_archive(content: bytes, name: str) -> bool:
    """Whether this is a zip file of other files, and not a workbook, which is a zip file too."""
    if not content.startswith(_ZIP_STARTS):
        return False
    try:
        paths = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        return format_of(name) == "zip"
    return _WORKBOOK_MEMBERS.isdisjoint(paths)


def members(content: bytes, name: str, ignore: list[str] | None) -> dict[File, bytes]:
    """The data files of an archive, named and sorted as those of a folder are."""
    contents = _extract(content, name, may_nest=True)
    listing = sort_out([File(path, path, size=len(member)) for path, member in contents.items()])
    if not listing.files:
        raise UserError(
            f"{name} holds no data file.{listing.instead_of_data()} "
            "Give an archive of the data itself."
        )

    require_mostly_data(listing, name)
    require_no_unread_data(listing, ignore or ())
    return {file: contents[file.location] for file in listing.files}


def _extract(content: bytes, name: str, *, may_nest: bool) -> dict[str, bytes]:
    """Each member's bytes by its path. Kaggle's archives hold further ones, a level deep."""
    contents: dict[str, bytes] = {}
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        items = [item for item in archive.infolist() if not item.is_dir()]
        check_unpacked_size(name, len(content), sum(item.file_size for item in items))

        size = 0
        for item in items:
            path = item.filename.replace("\\", "/").removeprefix("./")
            member = decompressed(archive.read(item), f"{name}/{path}")
            if may_nest and format_of(path) == "zip" and not path.startswith("__MACOSX"):
                inner = _extract(member, f"{name}/{path}", may_nest=False)
                unpacked = {f"{path}/{inner_path}": inner[inner_path] for inner_path in inner}
            else:
                unpacked = {path: member}

            size += sum(map(len, unpacked.values()))
            check_unpacked_size(name, len(content), size)
            contents |= unpacked
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise UserError(
            f"{name} cannot be unpacked ({error}). Copy it again, or unpack it and give the folder."
        ) from error
    return contents
