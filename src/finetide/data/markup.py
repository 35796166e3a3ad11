"""What a person would see of a text that is HTML. A text that only mentions a tag is not HTML.

Each pattern here takes linear time, since a server applies them to whatever it is sent.
"""

import re

from selectolax.lexbor import LexborHTMLParser

_BLOCKS = (
    "address|article|aside|blockquote|br|caption|center|dd|div|dl|dt|figcaption|footer|"
    "h1|h2|h3|h4|h5|h6|header|hr|li|main|nav|ol|p|pre|section|table|td|th|tr|ul"
)
_FORMATTING = "a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_NAMES = f"{_BLOCKS}|{_FORMATTING}|body|head|html|img|meta|span|style|sub|sup"

# Telling markup from a mention.
_OPENING = rf"<(?P<name>{_NAMES})(?:\s[^<>]*|/)?>"
_CLOSING = re.compile(rf"</(?P<name>{_NAMES})>", re.IGNORECASE)
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)  # as Markdown quotes it
_DOCUMENT = re.compile(rf"(?:<!doctype html[^<>]*>|<!--|{_OPENING})\s*(?:<|\[if )", re.IGNORECASE)
_BREAK_IN_TEXT = re.compile(
    r"""(?:[^\s"'(]|[.!?] )<br\s*/?>|<br\s*/?>(?:\s*<br|[^\W_]{2}|\r?\n)""", re.IGNORECASE
)
_LINK_OR_STYLE = re.compile(
    r"""<(a|span|font)\s(?=[^<>]*(?:href|style|color)=)[^<>]*>[^<>]+</\1>""", re.IGNORECASE
)
# An export may cut a text short, and a <p> needs no end.
_UNCLOSED = re.compile(rf"<(?:{_BLOCKS}|img)(?:\s[^<>=]*=[^<>]*>\S|>[^<]*[^<\s]<\w)", re.IGNORECASE)
_ELEMENT = re.compile(rf"""(?<!["']){_OPENING}[^<\s][^<]*(?<! )</(?P=name)>""", re.IGNORECASE)
_OPENS_UNSPACED = re.compile(rf"""(?<![ "'(]){_OPENING}""", re.IGNORECASE)

# Reading markup.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
    | <(?P<unseen>script|style|title)[\s>].*?(?:</(?P=unseen)\s*>|\Z)
    | <[!?][^<>]*>
    | <[a-z]++\s[^<>=]*+=[^<>]*+\Z  # an export has cut the text short
    | <(?P<slash>/?)(?P<name>[a-z][\w:-]*+)(?=[\s/>])(?P<attributes>(?:[^<>"']|"[^"]*"|'[^']*')*+)>
    | <""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_NOT_DISPLAYED = re.compile(r"display ?: ?none", re.IGNORECASE)
_HIDDEN = re.compile(r" hidden\b", re.IGNORECASE)
_BLOCK_NAMES = frozenset(_BLOCKS.split("|"))
_FORMATTING_NAMES = frozenset(_FORMATTING.split("|"))
# A parser's time grows with the square of the nesting, so it gets this many tags at once.
_PIECE = re.compile(r"(?:<[^<]*|[^<]+){1,4000}")


def visible_text(text: str) -> str:
    """The text as it is, unless it is HTML."""
    return text_of_html(text) if "<" in text and _is_html(text) else text


def text_of_html(html: str) -> str:
    """A line for each block, without tags, styles, scripts or hidden elements."""
    plain = _MARKUP.sub(_simplified, " ".join(html.split()))
    rendered = "\n".join(map(_rendered, _PIECE.findall(plain)))
    lines = (" ".join(line.split()) for line in rendered.splitlines())
    return "\n".join(line for line in lines if line)


def _simplified(markup: re.Match[str]) -> str:
    """A tag with only what decides its visible text.

    A parser compares each attribute with all others, and opens an unclosed <b> or <font> again
    in every later paragraph. Both would take quadratic time.
    """
    if not markup["name"]:
        return "&lt;" if markup[0] == "<" else ""
    name = markup["name"].lower()
    if name in _FORMATTING_NAMES:
        name = "span"
    attributes = markup["attributes"]
    is_hidden = _NOT_DISPLAYED.search(attributes) or _HIDDEN.search(_QUOTED.sub("", attributes))
    tag = f"<{markup['slash']}{name}{' hidden' if is_hidden else ''}>"
    return f"\n{tag}" if name in _BLOCK_NAMES else tag


def _rendered(html: str) -> str:
    page = LexborHTMLParser(html)
    for node in reversed(page.css("head, [hidden]")):  # inner ones first
        node.decompose()
    return page.text()


def _is_html(text: str) -> bool:
    """In a sentence about a tag, a space or a quote sets the tag off. Markup touches its text."""
    text = _CODE.sub("code", text).strip()
    if _DOCUMENT.match(text) or _UNCLOSED.match(text):
        return True
    if _BREAK_IN_TEXT.search(text) or _LINK_OR_STYLE.search(text):
        return True
    closings = list(_CLOSING.finditer(text))
    closed = {tag["name"].lower() for tag in closings if _closes_something(tag)}
    if len(_ELEMENT.findall(text)) > 1:  # one may be an example
        return True
    ends_in_a_tag = bool(closings) and closings[-1].end() == len(text)
    for tag in _OPENS_UNSPACED.finditer(text):
        # A line of its own, with the writer's words before and after, is a sample of code.
        is_sample = text[tag.start() - 1 : tag.start()].isspace() and not ends_in_a_tag
        if tag["name"].lower() in closed and not is_sample:
            return True
    return False


def _closes_something(tag: re.Match[str]) -> bool:
    """Unlike the one in "<b> needs a </b> too"."""
    before = tag.string[tag.start() - 1 : tag.start()]
    after = tag.string[tag.end() : tag.end() + 1]
    return before != " " or after in ("", "<", "\n", "\r")
