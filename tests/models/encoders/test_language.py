"""Which encoder a file gets, by the languages of its rows. Only the English tokenizer is real."""

import csv
import itertools
import json
import random

import pytest

from finetide.config import load_config
from finetide.models.encoders import catalog
from finetide.steps.choose_model import _is_english
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import validate
from support.toys import messages, write_csv
from support.trainings import NoRegistry

PHRASES = {
    "english": (
        ["my parcel has not arrived", "the invoice is wrong", "I cannot log in"],
        ["since last week", "and nobody answers the phone", "so please help me"],
    ),
    "german": (
        ["Mein Paket ist nicht angekommen", "Die Rechnung ist falsch", "Die App stürzt ab"],
        ["seit letzter Woche", "und niemand geht ans Telefon", "bitte helfen Sie mir"],
    ),
    "thai": (
        ["พัสดุของฉันยังมาไม่ถึง", "ใบแจ้งหนี้ไม่ถูกต้อง", "เข้าสู่ระบบไม่ได้"],
        ["ตั้งแต่สัปดาห์ที่แล้ว", "และไม่มีใครรับสาย", "ช่วยด้วยค่ะ"],
    ),
    "french": (
        ["je n'ai pas reçu ma commande", "la facture est fausse", "la carte est bloquée"],
        ["depuis une semaine", "et personne ne répond", "merci de m'aider"],
    ),
    "keywords": (["printer driver", "vpn timeout", "kubectl oomkilled"], ["install error", "wifi"]),
    "slang": (["lol thx", "omg 😂😂", "👍👍", "ok"], ["plz help", "🙏", "sooo bad", ""]),
    "names": (
        ["Krzysztof Wiśniewski", "Jürgen Müller-Lüdenscheidt", "José Gutiérrez", "Ayşe Yılmaz"],
        ["lost card", "wants a refund", "called"],
    ),
    "codes": (
        ["XK-4471-ZQ", "0x8007f0de", "https://x.example/q7zkw"],
        ["failed", "j@x.example"],
    ),
}


def texts_in(kind, count):
    phrases = itertools.cycle(itertools.product(*PHRASES[kind]))
    return [f"{' '.join(next(phrases))} {number}" for number in range(count)]


@pytest.fixture
def is_english(model_hub, tmp_path):
    """The decision alone, as whole plans would download the models' weights."""

    def is_english(texts):
        rows = [(text, "ab"[number % 2]) for number, text in enumerate(texts)]
        config = load_config(write_csv(tmp_path / "rows.csv", rows))
        context = Context(registry=NoRegistry())
        dataset = validate(context, download(context, config.data), config)
        return _is_english(context, config, dataset)

    return is_english


@pytest.mark.parametrize(
    ("language", "percent"),
    [("thai", 41), ("german", 61), ("thai", 15), ("german", 15), ("french", 15)],
)
def test_a_real_share_of_another_language_is_noticed(language, percent, is_english):
    english = [f"{text}, which is not what I was told" for text in texts_in("english", 100)]
    texts = english[percent:] + texts_in(language, percent)
    assert not is_english(texts)


@pytest.mark.parametrize("kind", ["keywords", "slang", "names", "codes"])
def test_english_with_odd_words_and_a_stray_row_stays_english(kind, is_english):
    assert is_english(texts_in(kind, 98) + texts_in("thai", 2))


def test_real_comments_stay_english_until_real_german_joins_them(public_data, is_english):
    with (public_data / "goemotions/dev.tsv").open(encoding="utf-8") as file:
        comments = [text for text, *_ in csv.reader(file, dialect="excel-tab")]
    with (public_data / "10kgnad/test.csv").open(encoding="utf-8") as file:
        news = [text[:100] for _, text in csv.reader(file, delimiter=";", quotechar="'")]
    assert is_english(sorted(comments, key=len)[:400])
    mixed = random.Random(0).sample(comments, 340) + news[:60]
    assert not is_english(mixed)


@pytest.mark.slow
def test_a_name_does_not_keep_its_english_model_when_a_language_arrives(
    cli, registry, toy, toy_e5, toy_catalog, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalog, "MULTILINGUAL", catalog.Checkpoint(str(toy), None))

    def base(rows):
        path = write_csv(tmp_path / "rows.csv", rows)
        output = cli("run", path, "--effort=quick", "--json")[1]
        return json.loads(output)["candidates"][0]["checkpoint"]

    assert base(messages(80)) == str(toy_e5)
    thai = zip(texts_in("thai", 30), itertools.cycle(["ham", "spam"]))
    assert base([*messages(80), *thai]) == str(toy)
