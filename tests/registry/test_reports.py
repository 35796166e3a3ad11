import html
import re
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from finetide.config import Config
from finetide.evaluation import report_words, rules
from finetide.evaluation.decision import Decision
from finetide.evaluation.record import Abstention, DataProfile, Record
from finetide.evaluation.report import ReportContent, WrongAnswer
from finetide.flows.services.report_pages import with_reports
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
    """Registers a model if it is new, and has the gate decide. By default it promotes."""
    (tmp_path / "artifacts").mkdir()
    RECORD.save(tmp_path / "artifacts" / RECORD_FILE)

    def judge(digest, reason, decision=None):
        version = registry.add("m", digest, tmp_path / "artifacts")
        store_content(registry, version, ReportContent(record=RECORD, mistakes=[MISTAKE]))
        decision = decision or Decision("promoted", True, reason)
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


def opening(registry, version):
    """The words of a stored report, down to the part for whoever trains the model."""
    page = registry.report(version).read_text()
    top = page.partition("</style>")[2].partition('<section id="technical">')[0]
    return html.unescape(re.sub("<.*?>", "", top))


def test_a_report_says_who_put_which_version_in_use(registry, judged, monkeypatch):
    monkeypatch.setenv("LOGNAME", "<analyst>")
    held = rules.held(Decision("promoted", True, ""), ["half the rows are gone"], "m", 2)
    first = judged("a", "At first")
    second = judged("b", "Fewer rows", held)
    third = judged("c", "Worse", Decision("worse", False, "Worse"))
    assert "should check" in opening(registry, second)
    assert "version 1 is. The automatic check put version 1 in use on" in opening(registry, second)

    promote(registry, "m", "2")
    by_a_person = r"A person \(<analyst>\) put version 2 in use on \d+ \w+ 20\d\d at"
    page = opening(registry, second)
    assert re.search(f"This version is in use. {by_a_person}", page)
    assert not re.search("should check|champion|Not promoted", page)
    for other in (first, third):
        assert re.search(f"version 2 is. {by_a_person}", opening(registry, other))

    rollback(registry, "m")
    assert "put version 1 back in use" in opening(registry, second)


def test_a_served_report_follows_an_alias_that_was_moved_in_mlflow(registry, judged):
    judged("a", "At first")
    judged("b", "Later")
    registry.client.set_registered_model_alias("m", "champion", "1")

    client = TestClient(with_reports(Starlette()))
    page = client.get("/reports/m@2")
    assert page.headers["content-security-policy"] == "sandbox"
    assert "version 1 is." in page.text and "put version" not in page.text
    assert "This version is in use." in client.get("/reports/m").text
    assert client.get("/reports/m@3").status_code == 404


def test_sure_answers_say_how_few_rows_they_rest_on():
    automation = Abstention(0.9, 6 / 32, 1, certified=False, target=0.95, rows=99, rows_needed=None)
    data = DataProfile(rows={"test": 32})
    record = RECORD.model_copy(update={"automation": automation, "data": data})
    words = report_words.sure_answers(record)
    assert "sure of 6 of 32 test rows" in words and "anything from 69% to 100%" in words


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
