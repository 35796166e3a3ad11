import pytest

from finetide.config.sections import ModelConfig
from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model
from finetide.system.files import read_json, write_json
from support import hub as hub_support
from support.hub import REPO
from support.toys import save_toy

own_hub = hub_support.own_hub


def test_a_revision_is_resolved_once(own_hub, toy, tmp_path):
    commit = own_hub.publish(toy)
    base = fetch_model(first := Context(), ModelConfig(checkpoint=REPO))
    assert base.revision == commit
    own_hub.publish(save_toy(tmp_path / "later", hidden_size=16))
    assert fetch_model(second := Context(), ModelConfig(checkpoint=f"hf://{REPO}")) == base
    assert [one.steps["fetch-model"] for one in (first, second)] == [False, True]


@pytest.mark.parametrize("name", ["finetide-tests/absent", "not a name/at/all"])
def test_an_unknown_model_is_the_users_mistake(name, own_hub):
    with pytest.raises(UserError, match="not a registered model, a folder, or a hub model"):
        fetch_model(Context(), ModelConfig(checkpoint=name))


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
