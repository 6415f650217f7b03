"""Decide who may read a page, from the marks in its front matter or metadata and from where it is kept."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from inbounds_common.contract.tools import Audience
from inbounds_server.search.passages import LeftOut, Skipped
from inbounds_server.search.settings import DocsSource

# A page's fields. Names are in lower case, with no `-`, `_` or space.
Fields = dict[str, str]

_NO = ("", "false", "no", "off", "0", "none", "null", "~")
_PUBLIC = {"customer", "customers", "public", "external", "everyone", "all"}
_READERS = re.compile(
    r"audiences?|visibility|visible(to|for)|access(level)?|classification|sensitivity|confidentiality|privacy"
    r"|(allowed|user)?(groups|roles)|readers|sharing"
)
_PRIVATE = re.compile(
    r"(is|for)?(private|internal|staff|agents?|employees?|confidential|secret|restricted|protected|sensitive)"
    r"(use)?(only)?|password|nda"
)
_PRIVATE_LABEL = re.compile(
    r"(?i)(?<![\w-])(private|internal|staff|confidential|restricted)([-_]only)?(?![\w-])"
)
_LABELS = ("tags", "tag", "labels", "category", "categories", "status", "type", "scope")
_OWNER = re.compile(r"(workspace|tenant|customer|client|account|organi[sz]ation|org|owner)(s|ids?|name)?")
_HIDING = ("draft", "unlisted", "hidden", "noindex", "nosearch", "headless", "unpublished", "searchexclude")
_SHOWING = ("published", "publish", "visible", "searchable", "search")


def field_name(written: str) -> str:
    return re.sub(r"[-_\s]", "", written.lower())


def why_not_indexed(name: str, fields: Fields, source: DocsSource) -> LeftOut | Skipped | None:
    for key, value in fields.items():
        if _OWNER.fullmatch(key) and value.lower() not in (*_NO, *_PUBLIC) and value != source.workspace:
            # Not even staff get it, since they would see it on other customers' tickets.
            return Skipped(name, f"it says `{key}: {value[:60]}`; move it to a source with that `workspace`")
    lower = {key: value.lower() for key, value in fields.items()}
    if lower.get("draft", "") not in _NO or lower.get("status") in ("draft", "unpublished"):
        return LeftOut("marked as draft")
    is_hidden = (
        any(lower.get(key, "") not in _NO for key in _HIDING)
        or any(lower.get(key) in _NO[1:] for key in _SHOWING)
        or re.search(r"\b(noindex|none)\b", lower.get("robots", ""))
        or lower.get("render") in ("never", "link", "false")
    )
    if is_hidden:
        return LeftOut("hidden")
    if any(_is_past(fields.get(key)) is False for key in ("publishdate", "pubdate", "published", "date")):
        return LeftOut("dated in the future")
    if any(_is_past(fields.get(key)) for key in ("expirydate", "unpublishdate")):
        return LeftOut("expired")
    return None


def why_for_staff(name: str, fields: Fields, source: DocsSource) -> str:
    """Return why a page in a source for customers is staff-only, or "" if it is not."""
    if source.audience == Audience.STAFF:
        return ""
    for key, value in fields.items():
        words = set(re.findall(r"[^\s,\[\]]+", value.lower()))
        if (
            (_READERS.fullmatch(key) and not words <= _PUBLIC)
            or (_PRIVATE.fullmatch(key) and value.lower() not in _NO)
            or (key in ("public", "ispublic", "external", "customerfacing") and value.lower() in _NO[1:])
            or (key in _LABELS and _PRIVATE_LABEL.search(value))
        ):
            return "it has a password" if key == "password" else f"it says `{key}: {value[:60]}`"
    kept_in = re.search(r"(?i)(?:^|/)(_?(?:staff|internal|private)(?:[-_ ]only)?)(?:/|\.\w+$|$)", name)
    return f"its path has `{kept_in[1]}`" if kept_in and not fields.get("audience") else ""


def _is_past(written: str | None) -> bool | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(re.sub(r" (?=[-+]\d)", "", written or ""))
        return moment.replace(tzinfo=moment.tzinfo or UTC) <= datetime.now(UTC)
    return None
