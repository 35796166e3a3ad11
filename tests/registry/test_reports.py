from types import SimpleNamespace

import pytest

from finetide.config import Config
from finetide.evaluation.decision import Decision
from finetide.evaluation.record import Record
from finetide.evaluation.report import ReportContent, WrongAnswer
from finetide.registry.champion import promote, rollback, settle
from finetide.registry.reports import store_content, store_learning_curve
from finetide.registry.versions import RECORD_FILE, Registry
from finetide.spec import Spec

RECORD = Record(
    spec=Spec("binary", ["text"], "label", ["a", "b"]),
    metric="f1",
    base={"checkpoint": "base", "revision": ""},
    config=Config().shareable(),
    metrics={"validation": {"f1": 0.9}},
    baseline={"validation": {"f1": 0.5}},
)
MISTAKE = WrongAnswer(
    file="rows.csv", line=2, texts=["<i>zoster"], label="a", answer="b", gravity=1
)


@pytest.fixture
def judged(registry, tmp_path):
    """Registers a model if it is new, and has the gate promote it for this reason."""
    (tmp_path / "artifacts").mkdir()
    RECORD.save(tmp_path / "artifacts" / RECORD_FILE)

    def judge(digest, reason):
        version = registry.add("m", digest, tmp_path / "artifacts")
        store_content(registry, version, ReportContent(record=RECORD, mistakes=[MISTAKE]))
        decision = Decision("promoted", True, reason)
        settle(registry, version, registry.champion("m"), reason, decision)
        return version

    return judge


def test_a_report_follows_the_champion_and_keeps_its_curve_and_decisions(registry, judged):
    first = judged("a", "At first")
    report = registry.report(first)
    assert "is in use." in report.read_text() and "&lt;i&gt;zoster" in report.read_text()
    curve = SimpleNamespace(metric="f1", rows=[5, 9], scores=[0.5, 0.9], in_words=lambda: "Label!")
    store_learning_curve(registry, first, curve)

    second = judged("b", "Later")
    assert "is not in use." in report.read_text()
    rollback(registry, "m")
    assert "is in use." in report.read_text()
    assert "is not in use." in registry.report(second).read_text()

    promote(registry, "m", "2")
    judged("a", "Once more")
    page = report.read_text()
    assert "is not in use." in page and "Label!" in page
    assert page.index("a person chose the champion") < page.index("At first")


def test_a_colleagues_rollback_puts_no_quote_in_a_shared_registry(
    registry, judged, home, monkeypatch
):
    monkeypatch.setattr(Registry, "is_own", False)
    first = judged("a", "At first")
    judged("b", "Later")
    assert "zoster" in registry.report(first).read_text()

    (home / "model-texts").rename(home / "another-workspace")
    rollback(registry, "m")
    page = registry.report(first).read_text()
    assert "is in use." in page and "data.share_texts" in page
    shared = [path for path in (home / "models").rglob("*") if path.is_file()]
    assert not any(b"zoster" in path.read_bytes() for path in shared)
