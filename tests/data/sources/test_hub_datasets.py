import json
import socket

import pytest

from finetide.config.data import DataConfig
from finetide.data.sources.hub_datasets import list_dataset
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.store.store import Store
from support.sources import downloaded

ONE, TWO = b"text,label\none,a\n", b"text,label\ntwo,b\n"


def get(source, **settings):
    return downloaded(DataConfig(source=str(source), **settings))


def contents(result):
    return {name: (Store().folder(result.ref) / s).read_bytes() for s, name in result.names.items()}


def test_a_hub_data_set_is_read_by_its_card(hub):
    files = {"en/a.csv": ONE, "en/b.csv": TWO, "de/a.csv": ONE}
    splits = [{"split": "train", "path": "en/a*"}, {"split": "test", "path": "en/b*"}]
    configs = [{"config_name": "en", "data_files": splits}, {"config_name": "de", "data_dir": "de"}]
    info = {"id": "me/set", "sha": "c1", "siblings": [{"rfilename": name} for name in files]}
    hub.pages = {f"/datasets/me/set/resolve/c1/{name}": body for name, body in files.items()}
    hub.pages["/api/datasets/me/set"] = json.dumps(
        info | {"cardData": {"configs": configs}}
    ).encode()
    assert get("hf://me/set/en").names == {
        "000000-train.csv": "en/a.csv",
        "000001-test.csv": "en/b.csv",
    }
    hub.asked.clear()
    assert get("hf://me/set/en").cached
    assert hub.asked == ["/api/datasets/me/set"]
    assert contents(get("hf://me/set/de")) == {"de/a.csv": ONE}
    with pytest.raises(UserError, match="configs en, de"):
        get("hf://me/set")
    with pytest.raises(UserError, match="HF_TOKEN"):
        get("hf://me/other")


@pytest.mark.parametrize(
    ("data_files", "expected"),
    [
        (None, {"data/train.csv": "train", "data/eval.csv": "test"}),
        ("*.csv", {"extra.csv": "train"}),
        ([{"split": "dev", "path": "./data/train.csv"}], {"data/train.csv": "validation"}),
    ],
)
def test_the_splits_are_those_of_datasets(hub, data_files, expected):
    names = ["data/train.csv", "data/eval.csv", "extra.csv"]
    info = {"id": "me/set", "sha": "c1", "siblings": [{"rfilename": name} for name in names]}
    if data_files:
        info["cardData"] = {"configs": [{"config_name": "default", "data_files": data_files}]}
    hub.pages["/api/datasets/me/set"] = json.dumps(info).encode()
    listing = list_dataset("hf://me/set")
    assert {file.name: file.split for file in listing.files} == expected
    assert data_files or listing.ignored == {"extra.csv": "of no split"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf://me/set", {"train.csv.zip": "train", "test.jsonl.zst": "test"}),
        ("hf://datasets/me/set/test.jsonl.zst", {"test.jsonl.zst": "train"}),
        ("hf://datasets/me/set@v2/more/*.csv", {"more/a.csv": "train"}),
    ],
)
def test_packed_files_and_paths(hub, source, expected):
    names = ["train.csv.zip", "test.jsonl.zst", "more/a.csv", "more/old/b.csv", "notes.xml"]
    info = json.dumps(
        {"id": "me/set", "sha": "c1", "siblings": [{"rfilename": name} for name in names]}
    ).encode()
    hub.pages["/api/datasets/me/set" + "/revision/v2" * ("@" in source)] = info
    listing = list_dataset(source)
    assert {file.name: file.split for file in listing.files} == expected
    assert len(expected) == 1 or listing.ignored["notes.xml"] == "not a data file"


def test_a_garbled_answer_is_tried_again_and_a_hub_out_of_reach_is_not(hub, monkeypatch):
    hub.pages["/api/datasets/me/set"] = b"<html>Sign in to this network</html>"
    with pytest.raises(Unavailable, match="garbled") as error:
        list_dataset("hf://me/set")
    assert not isinstance(error.value, Unreachable)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        with pytest.raises(Unreachable, match="cannot be reached"):
            list_dataset("hf://me/set")
