import json

import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download

from finetide.config.sections import ModelConfig
from finetide.models import hub
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model
from support import hub as hub_support
from support.hub import REPO
from support.toys import messages, save_toy, save_toy_classifier, write_csv

own_hub = hub_support.own_hub


@pytest.fixture
def rows(registry, tmp_path):
    return write_csv(tmp_path / "rows.csv", messages(40))


@pytest.fixture
def embed(cli, rows, tmp_path):
    """Gives the width of a model's vectors, which tells the revisions apart, or the error."""

    def embed(*arguments, model=REPO):
        output = tmp_path / "vectors.parquet"
        status, _, error = cli("embed", model, "--input", rows, "--output", output, *arguments)
        return error if status else len(pq.read_table(output)["embedding"][0])

    return embed


def test_offline_a_downloaded_model_is_found_and_another_explained(own_hub, embed, toy, tmp_path):
    own_hub.publish(toy)
    assert embed() == 32
    own_hub.publish(save_toy(tmp_path / "later", hidden_size=16))
    hf_hub_download(REPO, "config.json")  # another program notes a commit that has no weights
    own_hub.stop()
    assert embed() == 32
    assert "Check the network" in embed(model="finetide-tests/absent")


def test_offline_each_revision_is_found_by_its_own_name(own_hub, embed, toy, tmp_path):
    own_hub.publish(toy)
    commit = own_hub.publish(save_toy(tmp_path / "old", hidden_size=16), "release/1")
    assert embed() == 32
    assert embed("--set=model.revision=release/1") == 16
    assert "has no revision 'v9'" in embed("--set=model.revision=v9")
    own_hub.stop()
    assert embed() == 32
    assert embed("--set=model.revision=release/1") == 16
    assert embed(f"--set=model.revision={commit}") == 16
    assert "Check the network" in embed("--set=model.revision=v9")


def test_offline_a_model_that_a_run_pinned_is_found_by_its_name(own_hub, embed, run, rows, toy):
    commit = own_hub.publish(toy)
    run(rows, model__checkpoint=REPO, model__revision=commit, effort="quick")
    own_hub.stop()
    assert embed() == 32


def test_offline_a_tokenizer_alone_does_not_pass_for_the_model(own_hub, embed, registry, toy):
    own_hub.publish(toy)
    fetch_model(Context(), ModelConfig(checkpoint=REPO, init="random"))
    hf_hub_download(REPO, "config.json")
    own_hub.stop()
    assert "Check the network" in embed()


def test_offline_a_model_that_another_program_downloaded_is_found(own_hub, embed, toy):
    own_hub.publish(toy)
    for file in toy.iterdir():
        hf_hub_download(REPO, file.name)
    own_hub.stop()
    assert embed() == 32


def test_every_command_opens_the_revision_that_is_asked_for(own_hub, cli, rows, tmp_path):
    own_hub.publish(save_toy_classifier(tmp_path / "new", ("cats", "dogs")))
    commit = own_hub.publish(save_toy_classifier(tmp_path / "old", ("ham", "spam")), "v1")
    pinned = "--set=model.revision=v1", "--json"

    [answer] = json.loads(cli("predict", REPO, "cash", *pinned)[1])
    assert set(answer["scores"]) == {"ham", "spam"}
    assert json.loads(cli("evaluate", REPO, rows, *pinned)[1])["metrics"]["accuracy"] > 0
    assert cli("models", "import", REPO, "--name=old", *pinned)[0] == 0
    assert commit in cli("models", "show", "old", "--json")[1]
    assert "has no revision" in cli("inspect", rows, "--model", REPO, "--set=model.revision=v9")[2]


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
