import io
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetide.config.data import DataConfig
from finetide.data.sources import mrpc
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.spec import SPLITS
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.store.store import Store


@pytest.fixture(autouse=True)
def origin(hub, monkeypatch):
    monkeypatch.setattr(mrpc, "ORIGIN", hub.url)


def get(store=None):
    return download(Context(Store(store and str(store))), DataConfig(source="mrpc"))


def test_the_published_rows_are_read_and_then_need_no_source(validated, public_data, monkeypatch):
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", str(public_data / "mrpc"))
    result = validated("mrpc")
    assert result.summary.rows == {"train": 3668, "validation": 408, "test": 1725}
    assert result.summary.labels == {"not_equivalent": 1901, "equivalent": 2474 + 279 + 1147}
    first = result.table("train").to_pylist()[0]
    assert first["sentence1"].startswith("Amrozi accused his brother")
    assert (first["label"], first["idx"]) == (1, 0)
    assert result.table("validation")["idx"].to_pylist()[:3] == [9, 18, 25]
    monkeypatch.delenv("FINETIDE_MRPC_MIRROR")
    assert validated("mrpc").cached


def test_every_route_gives_the_same_bytes(hub, public_data, monkeypatch, tmp_path):
    def serve_on_hub(tables):
        for split, table in zip(SPLITS, tables, strict=True):
            pq.write_table(table, file := io.BytesIO())
            name = f"mrpc/{split}-00000-of-00001.parquet"
            hub.pages[f"/datasets/{mrpc.REPO}/resolve/{mrpc.COMMIT}/{name}"] = file.getvalue()

    for path in mrpc.ORIGINALS:
        hub.pages[f"/{path}"] = (public_data / "mrpc" / Path(path).name).read_bytes()
    from_origin = get().ref
    tables = [
        pa.ipc.open_stream(Store().folder(from_origin) / n).read_all() for n in from_origin.files
    ]
    hub.pages.clear()
    serve_on_hub([table[1:] for table in tables])
    with pytest.raises(Unavailable, match="not the published ones"):
        get(tmp_path / "hub")
    serve_on_hub(tables)
    assert get(tmp_path / "hub").ref.files == from_origin.files
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", str(public_data / "mrpc"))
    assert get(tmp_path / "mirror").ref.files == from_origin.files


def test_an_altered_or_incomplete_mirror_is_refused(public_data, monkeypatch, tmp_path):
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", str(tmp_path))
    shutil.copy(public_data / "mrpc" / "msr_paraphrase_train.txt", tmp_path)
    with pytest.raises(UserError, match=r"msr_paraphrase_test\.txt cannot be read"):
        get()
    (tmp_path / "msr_paraphrase_test.txt").write_text("something else")
    with pytest.raises(UserError, match="SHA-256 differs"):
        get()


@pytest.mark.parametrize(
    ("page", "kind"), [(403, Unreachable), (503, Unavailable), (b"x", Unavailable)]
)
def test_refusal_by_every_route_is_told_from_a_passing_fault(hub, page, kind):
    hub.pages = {f"/{path}": page for path in mrpc.ORIGINALS}
    with pytest.raises(Unavailable, match="FINETIDE_MRPC_MIRROR") as error:
        get()
    assert type(error.value) is kind


def test_nothing_is_asked_when_offline(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(Unreachable, match="HF_HUB_OFFLINE"):
        get()
    assert hub.asked == []
