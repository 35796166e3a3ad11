import gzip
import io
import zipfile

import pyarrow as pa
import pytest

from finetide.errors import UserError

TRAIN, TEST = b"text,label\none,a\ntwo,b\n", b"text,label\nthree,a\n"


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def test_an_archive_is_read_as_its_folder_would_be(validated, write):
    files = {
        "set/train.csv.zip": zipped({"train.csv": TRAIN}),
        "set/test.csv.gz": gzip.compress(TEST),
        "set/README.md": b"# About",
        "__MACOSX/set/._train.csv": b"\0",
    }
    found = validated(write(zipped(files), "archive.zip"))
    assert found.texts == ["three", "one", "two"] and found.splits["three"] == "test"
    assert "archive.zip/set/test.csv.gz: 1 row for test" in "".join(found.summary.reading)


def test_class_folders_in_an_archive(validated, write):
    files = {f"all/{label}/{n}.txt": f"text {n}" for n, label in enumerate("aabb")}
    assert validated(write(zipped(files), "archive.zip")).labels == list("aabb")


def test_zstd_of_several_frames(validated, write):
    path = write(zstd(TRAIN) + zstd(b"three,a\n"), "data.csv.zst")
    assert validated(path.parent).texts == ["one", "two", "three"]


def test_an_archive_beside_its_files_does_not_double_them(validated, write):
    write(zipped({"train.csv": TRAIN}), "archive.zip")
    write(zipped({"test.csv": TEST}), "test.csv.zip")
    summary = validated(write(TRAIN, "train.csv").parent).summary
    assert summary.rows_read == 3 and "archive.zip: ignored" in summary.reading[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zipped({"a.csv": TRAIN})[:-30], "cannot be unpacked"),
        ("a.zip", zipped({"a.png": b"x"}), "holds only a.png"),
        ("a.csv.zst", zstd(TRAIN * 50)[:-5], "cut off"),
        ("a.zip", zipped({"a.csv": b"a,b\n" * 2**20}), "unpacks to more"),
        ("a.zip", zipped({f"{n}.csv.zst": zstd(b"a,b\n" * 2**17) for n in range(4)}), "unpacks to"),
    ],
    ids=range(5),
)
def test_what_cannot_be_unpacked_is_refused(validated, write, monkeypatch, name, content, cause):
    monkeypatch.setattr("finetide.data.readers.table.ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(UserError, match=cause):
        validated(write(content, name))
