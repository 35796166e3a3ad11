"""A run reads an answers file together with its record, so no outside save takes answers away."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from finetide.data.sources.copies import Copy
from finetide.data.sources.finding import changed_meanwhile
from finetide.data.sources.listing import record_of


def with_recorded_answers(copy: Copy, classes: Iterable[str], scratch: Path) -> Copy:
    """The file as the page would write it now. Any other file is given back as it is."""
    path = copy.path.resolve()
    if not record_of(path).is_file():
        return copy

    # Every run comes here, and few have a record, so its reader is loaded only now.
    from finetide.data.answers.file import read_answers
    from finetide.data.answers.rows import render

    try:
        record = read_answers(path, classes)
    except FileNotFoundError as error:
        raise changed_meanwhile(copy.file) from error

    whole = scratch / uuid.uuid4().hex
    whole.write_bytes(render(record, path.suffix))
    # Without a stamp: this is whole even if the page saves again while the run reads it.
    return replace(copy, path=whole, file=replace(copy.file, stamp=None))
