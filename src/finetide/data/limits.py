"""The limits that every reader keeps."""

from finetide.errors import UserError

MAX_FIELD_BYTES = 10_000_000
MAX_COLUMNS = 5_000
MAX_UNPACKED_BYTES = 4 * 2**30
# Text packs to a third or a tenth. A file that grows far more is refused before it fills memory.
MAX_GROWTH, GROWTH_IS_FREE_TO = 200, 256 * 2**20


def check_unpacked_size(name: str, packed: int, unpacked: int) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(GROWTH_IS_FREE_TO, MAX_GROWTH * packed))
    if unpacked > limit:
        raise UserError(
            f"{name} unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its "
            "size. If it really holds that much, give it unpacked, or as several files."
        )


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(
            f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit. Save it with one "
            "row for each text, and only the columns that are needed."
        )


def field_too_large(place: str) -> UserError:
    return UserError(
        f"{place}: a field is larger than {MAX_FIELD_BYTES // 10**6} MB, which is the limit. "
        "Split the text, or check that the file has line ends."
    )
