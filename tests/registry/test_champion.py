import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest

from finetide.config import Config
from finetide.errors import UserError
from finetide.evaluation.decision import Decision
from finetide.evaluation.record import Record
from finetide.registry.champion import promote, rollback, settle
from finetide.registry.entries import _every_page
from finetide.registry.versions import RECORD_FILE
from finetide.spec import Spec

WIN = Decision("promoted", True, "Promoted: it won.")


def add(registry, digest):
    spec, config = Spec("binary", ["text"], "label", ["a", "b"]), Config().shareable()
    record = Record(spec=spec, metric="f1", base={"checkpoint": "b", "revision": ""}, config=config)
    with tempfile.TemporaryDirectory() as folder:
        record.save(Path(folder, RECORD_FILE))
        return registry.add("m", digest, Path(folder))


def win(registry, version, key="key"):
    return settle(registry, version, registry.champion("m"), key, WIN)


def test_the_same_model_is_one_version_even_at_once(registry):
    with ThreadPoolExecutor() as pool:
        assert {v.version for v in pool.map(lambda _: add(registry, "same"), range(3))} == {1}


def test_two_challengers_cannot_both_win_against_the_old_champion(registry):
    old, *challengers = (add(registry, digest) for digest in "abc")
    win(registry, old)
    with ThreadPoolExecutor() as pool:
        decisions = list(
            pool.map(lambda version: settle(registry, version, old, "key", WIN), challengers)
        )
    [winner] = [version for version, made in zip(challengers, decisions, strict=True) if made]
    assert registry.champion("m") == winner


def test_rollback_steps_back_through_champions_only(registry):
    versions = [add(registry, digest) for digest in "abcd"]
    for index in (0, 2, 3):
        win(registry, versions[index])
    assert [rollback(registry, "m").version for _ in range(2)] == [3, 1]
    with pytest.raises(UserError, match="no champion before version 1"):
        rollback(registry, "m")


def test_the_gate_never_undoes_a_persons_choice_but_a_new_model_can_win(registry):
    first, second = add(registry, "a"), add(registry, "b")
    win(registry, first), win(registry, second), rollback(registry, "m")
    win(registry, second)
    assert "a person chose" in win(registry, second, "other settings").reason
    assert registry.champion("m").version == 1
    promote(registry, "m", "2"), win(registry, first, "other settings")
    assert [version.aliases for version in registry.versions("m")] == [[], ["champion"]]
    win(registry, add(registry, "c"))
    assert registry.champion("m").version == 3


@pytest.mark.parametrize(
    ("model", "message"),
    [("m", "m@latest, or .*promote m 1"), ("m@7", "versions are 1"), ("x' OR '1", "Registered: m")],
)
def test_what_is_not_there_is_explained(registry, model, message):
    add(registry, "a")
    with pytest.raises(UserError, match=message):
        registry.get(model)


def test_listings_follow_their_pages(registry):
    for digest in "abc":
        add(registry, digest)
    assert len(_every_page(registry.client.search_model_versions, max_results=2)) == 3


@pytest.mark.parametrize("step", ["set_registered_model_alias", "set_registered_model_tag"])
@pytest.mark.parametrize("move", [lambda r: promote(r, "m", "4"), lambda r: rollback(r, "m")])
def test_a_kill_between_two_writes_makes_no_rollback_skip_a_champion(registry, step, move):
    for version in [add(registry, digest) for digest in "abcd"][:3]:
        win(registry, version)
    write = getattr(registry.client, step)

    def killed_after(name, key, value):
        write(name, key, value)
        if "held" not in key:
            raise KeyboardInterrupt

    with patch.object(registry.client, step, killed_after), pytest.raises(KeyboardInterrupt):
        move(registry)
    earlier = list(range(registry.champion("m").version - 1, 0, -1))
    assert [rollback(registry, "m").version for _ in earlier] == earlier


def test_what_a_killed_registration_left_is_removed_by_the_next(registry, home):
    add(registry, "a")
    killed = patch.object(registry.client, "create_model_version", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        add(registry, "b")
    add(registry, "b")
    stored = {path.parents[1].name for path in home.glob("models/*/artifacts/*")}
    assert stored == {version.run_id for version in registry.versions("m")}
