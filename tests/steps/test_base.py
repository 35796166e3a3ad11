import pytest

from finetide import hub
from finetide.config.sections import ModelConfig
from finetide.errors import Unavailable, UserError
from finetide.files import read_json, write_json
from finetide.inference import Predictor
from finetide.steps.base import fetch_base
from finetide.store.store import Store
from support.servers import free_port
from support.toys import SMALL_BERT, save_toy


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(
        "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{free_port()}"
    )


def test_a_revision_is_resolved_once(monkeypatch):
    base, was_cached = fetch_base(Store(), ModelConfig(checkpoint=SMALL_BERT))
    assert len(base.revision) == 40 and not was_cached
    monkeypatch.delattr(hub, "resolve")
    monkeypatch.delattr(hub, "download")
    assert fetch_base(Store(), ModelConfig(checkpoint=f"hf://{SMALL_BERT}")) == (base, True)


def test_offline_a_downloaded_model_is_found_and_another_explained(go_offline):
    revision = hub.resolve(SMALL_BERT)
    files = hub.download(revision)
    go_offline()
    assert hub.resolve(SMALL_BERT).commit == revision.commit
    assert hub.download(hub.resolve(SMALL_BERT)) == files
    with pytest.raises(Unavailable, match="Check the network"):
        hub.resolve("finetide-tests/absent")


def test_offline_a_tokenizer_alone_does_not_pass_for_the_model(go_offline, tmp_path, monkeypatch):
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


@pytest.mark.parametrize("name", ["finetide-tests/absent", "not a name/at/all"])
def test_an_unknown_model_is_the_users_mistake(name):
    with pytest.raises(UserError, match="not a registered model, a folder, or a hub model"):
        fetch_base(Store(), ModelConfig(checkpoint=name))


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


def test_a_checkpoints_code_is_not_run_unasked(tmp_path):
    folder = save_toy(tmp_path / "custom")
    (folder / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "net.Config", "AutoModelForSequenceClassification": "net.Net"}
    write_json(
        folder / "config.json",
        read_json(folder / "config.json") | {"model_type": "net", "auto_map": auto_map},
    )
    with pytest.raises(UserError, match="trust_remote_code=true"):
        Predictor(folder)
    assert not (tmp_path / "ran").exists()


def test_a_tokenizer_that_could_not_be_registered_is_refused_before_training(run, inbox, tmp_path):
    folder = save_toy(tmp_path / "custom")
    (folder / "words.py").write_text(
        "from transformers import BertTokenizer\nclass Words(BertTokenizer): pass"
    )
    own = {"tokenizer_class": "Words", "auto_map": {"AutoTokenizer": [None, "words.Words"]}}
    write_json(folder / "tokenizer_config.json", read_json(folder / "tokenizer_config.json") | own)
    with pytest.raises(UserError, match="a tokenizer class of its own"):
        run(inbox, model__checkpoint=str(folder), model__trust_remote_code=True)
