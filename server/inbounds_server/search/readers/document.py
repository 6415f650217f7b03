"""What each format's reader returns."""

from dataclasses import dataclass

import webencodings

from inbounds_server.search.pages import Block


@dataclass(frozen=True)
class Document:
    blocks: list[Block]
    title: str = ""
    keywords: str = ""


class Unreadable(Exception):
    """The file cannot be indexed. The message says why and what to do."""


def decode(content: bytes, encoding: str = "utf-8") -> str:
    """A byte order mark overrules `encoding`."""
    try:
        text: str = webencodings.decode(content, encoding, errors="strict")[0]
    except UnicodeDecodeError:
        raise Unreadable(f"it is not {encoding.upper()} text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
