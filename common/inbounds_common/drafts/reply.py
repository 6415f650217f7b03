"""Build a reply in Markdown from a draft's fields, and show it as safe HTML or as plain text."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

from inbounds_common.drafts.draft import Draft, Step

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_PARAGRAPH = 450  # characters


def render(draft: Draft) -> str:
    """Join the fields. No word is added, so the reply is in whatever language they are."""
    steps = [_with_code(step) for step in draft.steps]
    if len(steps) > 1:
        steps = [_item(f"{number}. ", step) for number, step in enumerate(steps, 1)]
    parts = [
        draft.opening,
        *_paragraphs(claim.text for claim in draft.claims),
        ("\n\n" if any("\n" in step for step in steps) else "\n").join(steps),
        *_paragraphs(draft.questions),
        draft.closing,
    ]
    return "\n\n".join(part.strip() for part in parts if part.strip())


def signed(reply: str, signature: str) -> str:
    signature = signature.strip()
    return reply if reply.endswith(signature) else f"{reply}\n\n{signature}"


def as_html(reply: str) -> str:
    """Render paragraphs, lists, code, bold and web links. Everything else stays the text that it is."""
    return str(_markdown().renderer.render(_parse(reply), _markdown().options, {}))


def as_plain(reply: str) -> str:
    """The reply for mail: without fences, backticks or bold, and with each link's address after its words."""
    lines: list[str] = []
    margins: list[str] = []  # for each open list item: its mark, and spaces once that is written
    end = 0
    for token in _parse(reply):
        if token.type == "list_item_open":
            margins.append(f"{token.info}{token.markup} ")
        elif token.type == "list_item_close":
            margins.pop()
        elif token.type in ("inline", "fence") and token.map:
            is_code = token.type == "fence"
            if lines and (is_code or token.map[0] > end):
                lines.append("")
            text = token.content.rstrip("\n") if is_code else "".join(_words(token.children or ()))
            for line in text.split("\n"):
                lines.append(
                    line if is_code else "".join(margins) + line
                )  # code is copied, so never indented
                margins = margins if is_code else [" " * len(margin) for margin in margins]
            end = token.map[1] - is_code
    return "\n".join(lines)


def _words(tokens: Iterable["Token"]) -> Iterator[str]:
    address, words = "", ""
    for token in tokens:
        if token.type == "link_open":
            address, words = "" if token.markup == "autolink" else str(token.attrs["href"]), ""
        elif token.type == "link_close":
            yield "" if address.removeprefix("mailto:") in ("", words) else f" ({address})"
        else:
            words += token.content
            yield "\n" if token.type.endswith("break") else token.content


@cache
def _markdown(lists: bool = True) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero", {"breaks": True})
    parser.enable(["fence", "backticks", "newline", "emphasis", "link", "autolink", *["list"] * lists])
    parser.validateLink = lambda url: bool(re.match("(?i)https?://|mailto:", url))  # type: ignore[method-assign]
    return parser


def _parse(reply: str) -> list["Token"]:
    tokens = _markdown().parse(reply)
    # An item with no text is a line such as `42.` or `- - -`, or is nested so deeply that its text was dropped.
    if any(
        (one.type, other.type) == ("list_item_open", "list_item_close") for one, other in pairwise(tokens)
    ):
        tokens = _markdown(lists=False).parse(reply)
    for token in (child for parent in tokens for child in parent.children or ()):
        # Only `**` is markup, so that `__init__` and `*.csv or *.tsv` are not mangled.
        if token.tag in ("em", "strong") and token.markup != "**":
            token.type, token.content, token.nesting = "text", token.markup, 0
    return tokens


def _with_code(step: Step) -> str:
    code = re.sub(r"(?s)\A```[^\n`]*\n(.*)\n```\Z", r"\1", step.code.strip("\r\n").rstrip())
    if not code:
        return step.text
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    language = step.language if re.fullmatch(r"[\w+#-]+", step.language) else ""
    return f"{step.text}\n\n{fence}{language}\n{code}\n{fence}"


def _item(mark: str, text: str) -> str:
    return mark + textwrap.indent(text, " " * len(mark)).lstrip()


def _paragraphs(sentences: Iterable[str]) -> list[str]:
    paragraphs: list[str] = []
    for sentence in filter(None, map(str.strip, sentences)):
        last = paragraphs[-1] if paragraphs else ""
        stop = last.rstrip("\"'”»)*`")[-1:]
        # Lists, code and unfinished sentences would run into their neighbours.
        if (
            stop
            and stop in ".!?。！？"
            and "\n" not in last + sentence
            and len(last + sentence) <= _PARAGRAPH
        ):
            paragraphs[-1] += sentence if stop in "。！？" else f" {sentence}"
        else:
            paragraphs.append(sentence)
    return paragraphs
