import pytest

from finetide.data.readers.decoding import decode
from finetide.errors import UserError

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
@pytest.mark.parametrize("text", [*WESTERN, "plain, but for the é"])
def test_a_guess_is_right_and_announced(text, encoding):
    decoded = decode(table(text).encode(encoding), "a.csv", None)
    assert decoded.content.decode() == table(text)
    assert f"read as {encoding}" in decoded.warnings[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("хороший товар", "cp1251"), ("良い商品です", "shift_jis"), ("le café fermé", "mac_roman")],
)
def test_another_encoding_never_passes_in_silence_and_can_be_set(text, encoding):
    content = table(text).encode(encoding)
    try:
        [told] = decode(content, "a.csv", None).warnings
    except UserError as error:
        told = str(error)
    assert "data.encoding" in told
    assert decode(content, "a.csv", encoding).content.decode() == table(text)


def test_a_file_that_mixes_encodings_names_the_odd_line():
    content = table("le café est fermé").encode() + b"caf\xe9,b\n"
    assert decode(content, "a.csv", None).warnings[0].startswith("Line 4 is not UTF-8")
    with pytest.raises(UserError, match="line 4 is not valid utf-8"):
        decode(content, "a.csv", "utf-8")
