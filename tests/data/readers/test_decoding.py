import pickle
import random
from pathlib import Path

import pytest

from finetide.data.readers.decoding import decode
from finetide.errors import UserError

CASES = Path(__file__).parents[1] / "cases/codes-and-rows"
WESTERN = ["Die Tür ist zu", "le café fermé", "¿Dónde está?", "œuvre “belle” – 5 €", "não há ação"]
# Left to a guess, the last three would not be taken for the UTF-8 that they are.
ANY = [*WESTERN, "良い商品です", "хороший товар", "5 €", "a\u200bb\xa0c", "ÇA ÉTÉ ÉNORMÉMENT"]


def table(text):
    return f"text,label\n{text},a\n{text},b\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ANY)
def test_what_names_its_own_encoding_is_read_without_a_word(text, encoding):
    decoded = decode(table(text).encode(encoding), "a.csv", None)
    assert (decoded.lines("").read(), decoded.warnings) == (table(text), [])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [*WESTERN, "plain, but for the é", "è già qui", "ÉCHEC", "½ kg"])
def test_short_western_text_is_read_rightly(text, encoding):
    decoded = decode(table(text).encode(encoding), "a.csv", None)
    assert (decoded.content.decode(), decoded.encoding) == (table(text), encoding)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("良い商品です", "shift_jis"),
        ("良い商品です", "utf-16-le"),
        ("注文した商品が届きません", "euc_jp"),
        ("мой заказ ещё не пришёл", "cp1251"),
        ("我的订单还没有到", "gbk"),
        ("สินค้ายังไม่มาถึง", "cp874"),
        ("przesyłka nie dotarła, więc proszę o zwrot pieniędzy. " * 3, "cp1250"),
    ],
)
def test_other_scripts_need_no_setting(text, encoding):
    assert decode(table(text).encode(encoding), "a.csv", None).content.decode() == table(text)


def test_one_accent_far_into_a_file_counts():
    text = table("my order is late") * 10_000 + "café,a\n"
    for encoding in ("utf-8", "cp1252"):
        assert decode(text.encode(encoding), "a.csv", None).content.decode() == text


def test_a_code_page_is_shown_with_a_sample():
    content = table("le café fermé").encode("cp1252")
    assert "'le café fermé,a'. If that looks wrong" in decode(content, "a.csv", None).warnings[0]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("café", "mac_roman"), ("don’t", "mac_roman"), ("Москва", "cp1251"), ("東京", "cp932")],
)
def test_a_few_foreign_words_in_english_stop_rather_than_being_garbled(word, encoding):
    text = table("my order is late and nobody has answered") * 20 + f"greetings from {word},a\n"
    with pytest.raises(UserError, match="too few foreign words to tell its encoding"):
        decode(text.encode(encoding), "a.csv", None)
    assert decode(text.encode(encoding), "a.csv", encoding).content.decode() == text


def test_a_file_that_mixes_encodings_stops_at_the_odd_line():
    content = table("le café est fermé").encode() + b"caf\xe9,b\n"
    with pytest.raises(UserError, match=r"line 4 is not UTF-8.*data.encoding=cp1252"):
        decode(content, "a.csv", None)
    with pytest.raises(UserError, match="line 4 is not valid utf-8"):
        decode(content, "a.csv", "utf-8")


@pytest.mark.parametrize(
    ("content", "what"),
    [
        ((CASES / "survey.sav").read_bytes(), "an SPSS file"),
        (b"%PDF-1.7\n%\xe2\xe3", "a PDF file"),
        (b"RIFF\x24\0\0\0WEBPVP8 ", "an image"),
        (pickle.dumps({"text": ["a"]}), "a Python pickle"),
        (b"PK\x03\x04 word/document.xml", "a Word document"),
        (random.Random(0).randbytes(3000), "neither a table nor text"),
        (bytes(5000), "neither a table nor text"),
    ],
    ids=range(7),
)
def test_what_is_no_table_or_text_is_named_as_that(validated, write, content, what):
    with pytest.raises(UserError, match=f"{what}.*no format that finetide reads.*CSV") as error:
        validated(write(content, "survey.dat"))
    assert "encoding" not in str(error.value)
