import pytest
from huggingface_hub import hf_hub_download

from finetide.encoder import hub
from finetide.errors import Unavailable
from support.servers import free_port
from support.toys import SMALL_BERT


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(
        "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{free_port()}"
    )


def test_offline_a_downloaded_model_is_found_and_another_explained(model_hub, go_offline):
    revision = hub.resolve(SMALL_BERT)
    files = hub.download(revision)
    hf_hub_download(SMALL_BERT, "config.json")  # as transformers does, which notes the branch
    go_offline()
    assert hub.resolve(SMALL_BERT).commit == revision.commit
    assert hub.download(hub.resolve(SMALL_BERT)) == files
    with pytest.raises(Unavailable, match="Check the network"):
        hub.resolve("finetide-tests/absent")


def test_offline_a_tokenizer_alone_does_not_pass_for_the_model(
    model_hub, go_offline, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    files = hub.download(hub.resolve(SMALL_BERT), weights=False)
    references = files[0].parents[2] / "refs"
    references.mkdir(exist_ok=True)
    (references / "main").write_text(files[0].parent.name)  # as transformers leaves it
    go_offline()
    with pytest.raises(Unavailable, match="Check the network"):
        hub.resolve(SMALL_BERT)
    (files[0].parent / "model.safetensors").touch()
    assert hub.resolve(SMALL_BERT).commit == files[0].parent.name


def test_only_safetensors_are_taken_when_there_are_any_and_no_code():
    names = [
        "config.json",
        "model.safetensors",
        "pytorch_model.bin",
        "net.py",
        "onnx/config.json",
        "vocab.txt",
    ]
    assert hub.needed_files(names, "m", weights=True, code=False) == [
        "config.json",
        "vocab.txt",
        "model.safetensors",
    ]


def test_shards_of_either_naming_are_found():
    for shard in ("model-00001-of-00002", "model.safetensors-00001-of-00002"):
        names = ["config.json", f"{shard}.safetensors", "model.safetensors.index.json"]
        assert set(hub.needed_files(names, "m", weights=True, code=False)) == set(names)
