"""Plain text: paragraphs between blank lines, under headings that are underlined."""

import re

from inbounds_common.text import one_line
from inbounds_server.search.passages import Block, Document, Heading

_UNDERLINED = re.compile(r"\s*+(.+)\n(={3,}|-{3,})[ \t]*(?:\n|$)")


def read_text(text: str) -> Document:
    blocks: list[Block] = []
    for paragraph in re.split(r"\n\s*\n", text):
        if heading := _UNDERLINED.match(paragraph):
            blocks.append(Heading(1 if "=" in heading[2] else 2, one_line(heading[1])))
            paragraph = paragraph[heading.end() :]
        if line := one_line(paragraph):
            blocks.append(line)
    return Document(blocks)
