import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetide.errors import UserError

TEXTS, LABELS = ["good value", "broke fast", "works well"], ["pos", "neg", "pos"]


@pytest.mark.parametrize("writer", [pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_declared_classes_keep_their_order_and_minus_one_is_no_label(validated, write, writer):
    features = {"label": {"_type": "ClassLabel", "names": ["pos", "neg"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, table in {
        "train": pa.table({"text": TEXTS, "label": [0, 1, 0]}, metadata=metadata),
        "test": pa.table({"text": ["unseen"], "label": [-1]}, metadata=metadata),
    }.items():
        path = write(b"", f"{name}.{'parquet' if writer is pq.ParquetWriter else 'arrow'}")
        with writer(str(path), table.schema) as file:
            file.write_table(table)
    result = validated(path.parent)
    assert (result.labels, list(result.summary.labels)) == (LABELS, ["pos", "neg"])
    assert (result.summary.rows["test"], result.summary.set_aside) == (0, 1)


def test_typed_parquet_columns_are_read(validated, tmp_path):
    table = pa.table(
        {
            "data": [{"text": text} for text in TEXTS],
            "label": pa.array(LABELS).dictionary_encode(),
            "tags": [["a", "b"], [], ["b"]],
            "score": pa.array([0.1, 4.8, 3], pa.float32()),
        }
    )
    pq.write_table(table, path := tmp_path / "data.parquet")
    assert (validated(path).texts, validated(path).labels) == (TEXTS, LABELS)
    assert validated(path, label="tags").labels == [["a", "b"], [], ["b"]]
    assert validated(path, label="score").labels == [0.1, 4.8, 3]


def repeated(rows):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, rows).cast(pa.int32()), ["word " * 12_000])


@pytest.mark.parametrize(
    "column",
    [
        repeated(10_000),
        pa.ListArray.from_arrays([0, 10_000], repeated(10_000)),
        pa.StructArray.from_arrays([repeated(10_000)], ["inner"]),
    ],
    ids=["plain", "list", "struct"],
)
def test_a_tiny_file_that_unpacks_to_600_mb_is_refused(validated, tmp_path, column):
    table = pa.table({"text": column})
    pq.write_table(table, tmp_path / "d.parquet", compression="zstd", store_schema=False)
    with pa.ipc.new_file(tmp_path / "d.arrow", table.schema) as file:
        file.write_table(table)
    for name in ("d.parquet", "d.arrow"):
        with pytest.raises(UserError, match="unpacks to more than 256 MiB"):
            validated(tmp_path / name)
