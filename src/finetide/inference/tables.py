"""Results as columns for a file. Types are stated, so that every chunk has the same ones."""

from typing import Any

import pyarrow as pa

from finetide.spec import Spec


def prediction_table(answers: list[dict[str, Any]], spec: Spec) -> pa.Table:
    """With a prefix, because the input often has a `label` or a `score` of its own."""
    types = {
        "label": pa.string(),
        "labels": pa.list_(pa.string()),
        "score": pa.float64(),
        "scores": pa.struct([(label, pa.float64()) for label in spec.labels]),
        "value": pa.float64(),
    }
    return pa.table(
        {f"predicted_{key}": pa.array([a[key] for a in answers], types[key]) for key in answers[0]}
    )


def score_table(results: list[dict[str, Any]]) -> pa.Table:
    token = pa.struct({"token": pa.string(), "score": pa.float64()})
    return pa.Table.from_pylist(
        results, pa.schema({"score": pa.float64(), "tokens": pa.list_(token)})
    )
