"""What a person would see of a text that is HTML. A text that only mentions a tag is not HTML."""

import re

from selectolax.lexbor import LexborHTMLParser

_BLOCKS = (
    "address|article|blockquote|br|center|dd|div|dl|dt|footer|h1|h2|h3|h4|h5|h6|header|hr|li|"
    "ol|p|pre|section|table|td|th|tr|ul"
)
_NAME = f"{_BLOCKS}|a|b|body|em|font|head|html|i|img|meta|small|span|strong|style|u"
_OPENING = rf"<(?:{_NAME})(?:\s[^<>]*|/)?>"
_LAST = re.compile(rf"(?:</(?:{_NAME})>|<br\s*/?>)$", re.IGNORECASE)

# In a sentence about a tag, a space or a quote sets the tag off. Markup touches its text.
_BEGINS_AS_HTML = re.compile(rf"<!doctype html|<!--|{_OPENING}(?! +[^ <])", re.IGNORECASE)
_BREAK_IN_TEXT = re.compile(r"""[^\s"'`(]<br\s*/?>|<br\s*/?>\s*<br""", re.IGNORECASE)
_OPENS_UNSPACED = re.compile(rf"""(?<![ "'`(]){_OPENING}""", re.IGNORECASE)

# A parser's time grows with the square of the nesting, so it gets this many tags at once.
_PIECE = re.compile(r"(?:<[^<]*|[^<]+){1,10000}")
_UNSEEN = 'head, script, style, [hidden], [style*="display:none"], [style*="display: none"]'


def visible_text(text: str) -> str:
    """The text as it is, unless it is HTML."""
    return text_of_html(text) if "<" in text and _is_html(text.strip()) else text


def text_of_html(html: str) -> str:
    """A line for each block, without tags, styles or scripts."""
    pieces = _PIECE.findall(" ".join(html.split()))
    lines = (" ".join(line.split()) for piece in pieces for line in _rendered(piece).splitlines())
    return "\n".join(line for line in lines if line)


def _rendered(html: str) -> str:
    page = LexborHTMLParser(html)
    for node in reversed(page.css(_UNSEEN)):  # inner ones first
        node.decompose()
    for node in page.css(_BLOCKS.replace("|", ",")):
        node.insert_before("\n")
        node.insert_after("\n")
    return page.text()


def _is_html(text: str) -> bool:
    if _BEGINS_AS_HTML.match(text) or _BREAK_IN_TEXT.search(text):
        return True
    return bool(_LAST.search(text) and _OPENS_UNSPACED.search(text))
