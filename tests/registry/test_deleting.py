import io
import json

import pytest

from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.registry.champion import promote, rollback
from finetide.registry.deleting import delete_versions, versions_to_delete
from finetide.store.store import Store
from support.toys import messages, write_csv


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.slow
def test_deleting_asks_first_spares_the_champion_and_leaves_no_file(
    run, cli, registry, home, tmp_path, monkeypatch
):
    def train(rows):
        return run(write_csv(tmp_path / "rows.csv", messages(rows)), effort="quick")

    def delete(*arguments, stdin=None):
        monkeypatch.setattr("sys.stdin", stdin or io.StringIO("y\n"))
        return cli("models", "delete", *arguments)

    for number, rows in enumerate((60, 70, 80), 1):
        train(rows)
        promote(registry, "toy", str(number))

    assert "add --yes" in delete("toy")[2]
    assert "is the champion" in delete("toy@3", "--yes")[2]
    assert "Say which version" in delete("toy@", "--yes")[2]
    status, _, asked = delete("toy", stdin=Terminal("\n"))
    assert status == 2 and "'toy' with its 3 versions?" in asked
    assert len(registry.versions("toy")) == 3

    assert "Deleted toy@2" in delete("toy@2", stdin=Terminal("y\n"))[1]
    agreed = versions_to_delete(registry, "toy@1")
    assert rollback(registry, "toy").version == 1
    with pytest.raises(UserError, match="is the champion"):
        delete_versions(registry, Store(), agreed)
    assert Predictor("toy").predict("cash prize")[0]["label"] == "spam"

    assert json.loads(delete("toy", "--yes", "--json")[1]) == {"name": "toy", "versions": [1, 3]}
    assert registry.names() == []
    assert not [path for path in (home / "models").rglob("*") if path.is_file()]
    assert not list(home.glob("store/train/**/model.safetensors"))
    assert train(60).model.version == 4  # as stored answers name theirs by its number
