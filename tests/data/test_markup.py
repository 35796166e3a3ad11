"""The model reads what a person would see."""

import ast
import sys
from pathlib import Path

import pytest

from finetide.data import markup
from finetide.data.markup import text_of_html, visible_text
from finetide.spec import Spec

CASES = Path(__file__).parent / "cases/codes-and-rows"


def test_training_reads_the_visible_text(validated):
    found = validated(CASES / "html_text.csv")
    assert found.texts[0] == (
        "Hello,\nmy refund has not arrived and nobody has answered & it's urgent"
    )
    assert not any("<" in text or "Arial" in text for text in found.texts)
    assert Spec.load(found.folder).visible_text


def test_each_joined_column_is_read_on_its_own(validated, write):
    rows = "subject,body,label\nis a <b> bold,<p>yes</p>,a\nplain,<div>a<br>b</div>,b\n"
    found = validated(write(rows), join=["subject", "body"])
    assert found.texts == ["is a <b> bold\nyes", "plain\na\nb"]


@pytest.mark.parametrize(
    ("html", "seen"),
    [
        ("<div>my card</div>", "my card"),
        ("<div> my card </div>", "my card"),
        ('<DIV style="color:red">my card</DIV>\n', "my card"),
        ("<p>one</p><p>two</p>", "one\ntwo"),
        ("<p>one<p>two", "one\ntwo"),
        ("<div><p>one</p>two</div>", "one\ntwo"),
        ("Hello,<p>my card</p>Thanks", "Hello,\nmy card\nThanks"),
        ("A fine film.<br /><br />See it", "A fine film.\nSee it"),
        ("A fine film. <br /> See it", "A fine film.\nSee it"),
        ("This is <b>not</b> what I <em>ordered</em> at all", "This is not what I ordered at all"),
        ("Hi\n<div>my card</div>\n<div>thanks</div>\nAnn", "Hi\nmy card\nthanks\nAnn"),
        ('Write to <a href="mailto:a@example.com">me</a> now', "Write to me now"),
        ('<img src="cid:1">My screen is black', "My screen is black"),
        ('<p>hi</p><div style="colo', "hi"),
        ("<b>Urgent</b>: call me", "Urgent: call me"),
        ('it is <span style="color: red">not</span> working', "it is not working"),
        ("<p>un<i>paid</i> &amp; late, 1 < 2</p>", "unpaid & late, 1 < 2"),
        ("<table><tr><td>a</td><td>b</td></tr></table>", "a\nb"),
        ("<html><head><title>t</title><style>p {}</style></head><body>hi</body></html>", "hi"),
        ('<div>hi<span style="display: none">no</span><script>a<b</script><!-- c --></div>', "hi"),
        ('See <a href="https://example.com/?a=1&b=2">the bill</a> now', "See the bill now"),
        ('<p title="a > b">hi<o:p></o:p></p>', "hi"),
        ("<p>write to <ann@example.com></p>", "write to <ann@example.com>"),
        ('<div dir="ltr">an export cut this text sho', "an export cut this text sho"),
        ("<p>use the &lt;div&gt; tag</p>", "use the <div> tag"),
    ],
)
def test_html_gives_its_visible_text(html, seen):
    assert visible_text(html) == seen


@pytest.mark.parametrize(
    "text",
    [
        "a < b and c > d",
        "if a<b and c>d then stop",
        "i <3 this & that &amp; more",
        "How do I centre a <div> on the page?",
        "<div> is not centred",
        "Why does <br> add two lines?",
        "My <b> tag needs a </b> too",
        "Should <p> end with </p>",
        "Why is <b>hello</b> not bold?",
        "Use `<b>bold</b>` for that",
        'It shows "<b>bold</b>" as it is',
        "This fails:\n<div>hello</div>\nWhat is wrong?",
        "The <script> and <style> tags are stripped",
        "<script>alert(1)</script> in the name field breaks the page",
        "<title>My page</title> is not shown in the tab",
        "List<String> gives an error",
        "From: Ann <ann@example.com>",
        "<user> thanks for <url>",
    ],
)
def test_a_text_that_only_mentions_a_tag_stays_as_it_is(text):
    assert visible_text(text) == text


@pytest.mark.parametrize("unit", ["<div>", "<b><p>", "<a ", '<p a="', "<!-", "`", "<table><td>"])
def test_the_parser_gets_no_more_than_a_bounded_piece_at_once(unit, monkeypatch):
    def parse(html):
        pieces.append(html)
        return parser(html)

    pieces, parser = [], markup.LexborHTMLParser
    monkeypatch.setattr(markup, "LexborHTMLParser", parse)
    assert text_of_html(f"<p>first</p>{unit * 20_000}").startswith("first")
    assert max(piece.count("<") for piece in pieces) <= 4000


def test_it_can_be_shipped_without_the_rest_of_the_package():
    nodes = list(ast.walk(ast.parse(Path(markup.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"selectolax"}
