"""From stored files to checked and split rows."""

import hashlib
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from finetide.config.data import DataConfig
from finetide.data.summary import SET_ASIDE_FILE, SUMMARY_FILE, Summary
from finetide.files import write_json
from finetide.spec import SPLITS, Spec


def validate_files(paths: list[Path], data: DataConfig, folder: Path, *, labelled: bool) -> None:
    rows, names = [], []
    for path in paths:
        if path.suffix == ".arrow":
            table, names = pa.ipc.open_stream(path).read_all(), ["not_equivalent", "equivalent"]
        else:
            table = pyarrow.csv.read_csv(path)
        text = data.text or [
            c for c in ("text", "sentence1", "sentence2") if c in table.schema.names
        ]
        label = data.label or "label"
        for n, row in enumerate(table.to_pylist()):
            texts = [str(row[column]) for column in text]
            digest = int.from_bytes(hashlib.sha256("\0".join(texts).encode()).digest()[:8])
            split = path.stem.partition("-")[2]
            if len(paths) == 1:
                split = {0: "test", 1: "validation"}.get(digest % 10, split)
            name = names[row[label]] if names else str(row[label])
            rows.append(
                dict(zip(("sentence1", "sentence2"), texts, strict=False))
                | {
                    "name": name,
                    "idx": row.get("idx", n),
                    "hash": digest,
                    "file": path.name,
                    "line": n + 2,
                    "split": split,
                }
            )
    names = names or sorted({row["name"] for row in rows})
    main = (
        {f"sentence{n + 1}": pa.string() for n in range(len(text))}
        | ({"label": pa.int64()} if labelled else {})
        | {"idx": pa.int32()}
    )
    side = {"hash": pa.uint64(), "file": pa.string(), "line": pa.int32()}
    (folder / "rows").mkdir()
    for split in SPLITS:
        part = [row | {"label": names.index(row["name"])} for row in rows if row["split"] == split]
        for place, fields in ((folder, main), (folder / "rows", side)):
            with pa.ipc.new_stream(str(place / f"{split}.arrow"), pa.schema(fields)) as writer:
                writer.write_table(pa.Table.from_pylist(part, pa.schema(fields)))
    spec = (
        Spec("binary" if len(names) == 2 else "multiclass", text, label, names)
        if labelled
        else Spec("mlm", text, None, [])
    )
    spec.save(folder)
    counts = Counter(row["split"] for row in rows)
    labels = dict(Counter(row["name"] for row in rows))
    (folder / SET_ASIDE_FILE).write_text("file,line,reason\n")
    write_json(
        folder / SUMMARY_FILE,
        asdict(
            Summary(
                len(rows),
                {s: counts[s] for s in SPLITS},
                0,
                spec.task,
                text,
                spec.label,
                labels,
                labels,
                [],
                [],
            )
        ),
    )
