import re
from pathlib import Path

import pytest

from finetide.config import Config, load_config
from finetide.config.keys import Section
from finetide.config.loading import parse_assignment
from finetide.errors import UserError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=2", "Did you mean 'epochs'"),
        ("learning_rate=0.1", "Did you mean 'train.learning_rate'"),
        ("train.epochs=many", "train.epochs cannot be 'many'"),
        ("train.learning_rate=nan", "finite number"),
        ("train.device=tpu", "give auto, cpu, mps, cuda"),
        ("tokenize.max_length=long", "tokenize.max_length cannot be 'long'"),
        ("evaluate.threshold={a: 2}", "give each label a number"),
        ("data.text=[a, b, c]", "data.join makes one text"),
        ("train=3", "this is a section"),
        ("evaluate.threshold=recall>=0.9", "best_f1"),
        ("retrain.schedule=daily", "cron line"),
        ("retrain.timezone=Mars/Base", "time zone"),
        ("name=a'b", "letters, digits"),
        ("train.epochs", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_explained(setting, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config("mrpc", dict([parse_assignment(setting)]))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("mrpc", "mrpc"),
        ("exports/My tickets.csv.gz", "My-tickets"),
        ("banking/train.csv", "banking"),
        ("exports/*.csv", "exports"),
        ("exports/week-*.jsonl", "week"),
        ("https://example.com/sets/reviews.tsv?token=1", "reviews"),
        ("hf://owner/glue/sst2", "sst2"),
        ("s3://labels/", "labels"),
    ],
)
def test_the_name_comes_from_the_source(source, name):
    assert load_config(source).name == name


def test_labels_in_yaml_stay_text_and_paths_follow_the_file(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(
        "data:\n  source: rows.csv\n  positive_label: yes\n  label_map: {007: no, 1.50: on}\n"
        "model:\n  checkpoint: ./base\ntrain:\n  learning_rate: 2e-5\n  shuffle: no\ngate:\n"
    )
    config = load_config(path)
    assert (config.data.source, config.model.checkpoint) == (
        f"{tmp_path}/rows.csv",
        f"{tmp_path}/base",
    )
    assert (config.data.positive_label, config.data.label_map) == (
        "yes",
        {"007": "no", "1.50": "on"},
    )
    assert (config.train.learning_rate, config.train.shuffle) == (2e-5, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b\n", "line 2: 'name' is set twice"),
        ("data:\n\tsource: x", "line 2"),
        ("name:\xa0a\ndata: {}", "line 1, has a special space .U.00A0"),
        ("data:\n\u3000source: x", "line 2, has a special space .U.3000"),
        ("", "no settings"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "c.yaml")


def test_passwords_do_not_reach_the_registry():
    config = load_config("https://me:secret@example.com/rows.csv?signature=secret")
    assert config.shareable()["data"]["source"] == "https://example.com/rows.csv"


def test_the_example_is_berts_published_recipe():
    train = load_config(ROOT / "data" / "mrpc-bert.yaml").train
    assert train.recipe == "classic"
    assert (train.batch_size, train.learning_rate, train.epochs, train.keep) == (
        32,
        2e-5,
        3,
        "last",
    )


def settings(section, prefix=""):
    for key, value in section:
        if not isinstance(value, Section):
            yield prefix + key, section.model_dump(mode="json")[key]
        elif not prefix:
            yield from settings(value, f"{key}.")


def test_the_manual_lists_every_setting_with_its_default():
    import yaml

    rows = re.findall(
        r"^\| `([\w.]+)` \| (?:`(.*?)`)? ?\|", (ROOT / "docs/configuration.md").read_text(), re.M
    )
    listed = {key: yaml.safe_load(default) for key, default in rows if not key.isupper()}
    llm = {"url": "http://localhost/v1", "model": "any"}
    whole = Config(pretrain={}, serve={}, predict={}, monitor={"source": "recent.csv"}, llm=llm)
    without_default = ("pretrain.train", "monitor.source", "llm.url", "llm.model")
    assert listed == dict(settings(whole)) | dict.fromkeys(without_default)


def test_a_schedule_is_read_as_prefect_will_read_it(caplog):
    assert load_config("mrpc", {"retrain.schedule": "@daily"}).retrain.schedule == "@daily"
    with pytest.raises(UserError, match="sixth field for the seconds"):
        load_config("mrpc", {"retrain.schedule": "0 0 3 * * *"})
    assert load_config("mrpc", {"retrain.schedule": "0 3 * * * 0"}) and "seconds" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        "a0: &a0 {x: y}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
        "data: &loop {text: *loop}",
        "data: " + "[" * 5000,
    ],
    ids=["aliases", "merges", "loop", "deep"],
)
def test_yaml_past_the_limits_is_refused(tmp_path, text):
    (path := tmp_path / "large.yaml").write_text(text)
    with pytest.raises(UserError, match="which is the limit"):
        load_config(path)


def test_an_ordinary_alias_and_a_path_are_taken(tmp_path):
    (path := tmp_path / "c.yaml").write_text("train: &usual {epochs: 2}\npretrain: {train: *usual}")
    config = load_config(path, {"data.source": tmp_path})
    assert (config.pretrain.train.epochs, config.data.source) == (2, str(tmp_path))


def test_classes_have_any_name_and_need_no_description(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("data:\n  source: a.csv\n  classes:\n    Bills, refunds: money\n    007:\n")
    data = load_config(path, dict([parse_assignment("data.classes.v1.2=old, slow")])).data
    assert data.classes == {"Bills, refunds": "money", "007": "", "v1.2": "old, slow"}
    assert data.keyed() == load_config("a.csv").data.keyed()
    assert load_config("a.csv", {"data.classes": ["a"]}).data.classes == {"a": ""}


@pytest.mark.parametrize("start", ["postgresql:/", "postgresql+psycopg:", "https:/"])
def test_an_address_that_lacks_a_slash_is_refused_without_its_password(start):
    with pytest.raises(UserError, match="two slashes") as refusal:
        load_config(f"{start}user:hunter2@127.0.0.1/support")
    assert "hunter2" not in str(refusal.value)
