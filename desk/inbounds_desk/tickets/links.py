"""Links as the customer wrote them, before a mail program folded them or a mail filter wrapped them."""

import re
from urllib.parse import unquote

_FOLDED = re.compile(r"<https?://[^<>\s]++(?:[ \t]*+\n[^<>\s]++){1,20}>")  # RFC 3986, appendix C
_LINK = re.compile(r"""https?://[^\s<>"]*[^\s<>".,;:!?)\]]""")
_BROKEN_AT_HYPHEN = re.compile(r"(?<![^\s<(])(https?://\S*+)(?<=-)\n(?=\w)")
_TARGET = re.compile(r"[?&](?:url|u|q|a|target|redirect)=(https?(?:%3A|%253A|-3A)[^&#]*)", re.IGNORECASE)
_FILTER = re.compile(
    r"https://([\w-]+\.safelinks\.protection\.outlook\.com|urldefense(\.proofpoint)?\.com"
    r"|www\.google\.com/url|linkprotect\.cudasvc\.com)[/?]"
)
_PROOFPOINT_3 = re.compile(r"https://urldefense\.com/v3/__(http.+?)__;")
_MAX_WRAPPERS = 3


def restore_links(text: str) -> str:
    """A link to a job often holds the only copy of its id."""
    text = _FOLDED.sub(lambda link: "".join(link[0].split()), text)
    return _LINK.sub(lambda link: _unwrapped(link[0]), _BROKEN_AT_HYPHEN.sub(r"\1", text))


def _unwrapped(link: str) -> str:
    """A known filter's address is replaced. Any other may be the customer's own, so it stays."""
    for _ in range(_MAX_WRAPPERS):
        if inner := _PROOFPOINT_3.match(link):
            link = inner[1]
        elif inner := _TARGET.search(link):
            is_dashed = "-3A" in inner[1][:8].upper()  # Proofpoint's second version
            target = unquote(inner[1].replace("-", "%").replace("_", "/") if is_dashed else inner[1])
            if not _FILTER.match(link):
                return f"{link} (leads to {target})"
            link = target
    return link
