"""Find the fields of a JSON object or a table's row, however their names are spelled."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from inbounds_common.text import one_line
from inbounds_desk.tickets.incoming import BadInput, within_limit

# In order of preference, and as `fold` spells them.
BODY = (
    *("body", "descriptiontext", "description", "ticketdescription", "ticketbody", "descriptionhtml"),
    *("message", "messagebody", "text", "content", "question"),
    *("описание", "сообщение", "текст", "текстобращения", "描述", "问题描述", "内容", "正文"),
)
SUBJECT = ("subject", "ticketsubject", "title", "summary", "тема", "主题", "标题")
REFERENCE = (
    *("reference", "issuekey", "ticketid", "conversationid", "displayid", "id", "ticket", "ticketnumber"),
    *("номер", "编号"),
)
SENDER_NAME = (
    *("sendername", "requestername", "customername", "contactname", "fullname", "messageauthorname"),
    *("authorname", "requester", "reporter", "sender", "author", "from"),
)
SENDER_ADDRESS = (
    *("senderaddress", "senderemail", "requesteremail", "customeremail", "contactemail", "reporteremail"),
    *("messageauthoremail", "authoremail", "email", "emailaddress"),
)
ORGANIZATION = ("organizationid", "organisationid", "orgid", "companyid")
WORKSPACE = ("workspaceid", "workspace")
NOTES = ("notes", "note", "internalnotes", "internalnote", "privatenotes", "privatenote")

_TRUE = ("true", "t", "1", "yes", "y", "истина", "да", "是", "wahr", "vrai", "verdadero")
_FALSE = ("false", "f", "0", "no", "n", "ложь", "нет", "否", "falsch", "faux", "falso")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Normalise a name, so that `Organization ID`, `organization_id` and `organizationId` match."""
    return re.sub(r"[\W_]", "", name.casefold())


def truth(value: object) -> bool | None:
    word = fold(str(value)[:20])
    return True if word in _TRUE else False if word in _FALSE else None


def listing(names: Iterable[str]) -> str:
    return one_line(", ".join(name[:40] for name in names if name)[:500]) or "none"


def exact_id(value: str) -> str:
    if _ROUNDED.fullmatch(value):
        raise BadInput(f"A spreadsheet rounded an id to {value}. Export it again with that column as text.")
    return value


class Fields:
    """A record's fields. Anything but an object has none, so a wrong type never breaks a reader."""

    def __init__(self, record: object) -> None:
        self.raw: Mapping[str, object] = record if isinstance(record, dict) else {}
        self._folded = {fold(name): value for name, value in self.raw.items()}

    def has(self, *names: str) -> bool:
        return any(fold(name) in self._folded for name in names)

    def get(self, name: str) -> object:
        return self.raw[name] if name in self.raw else self._folded.get(fold(name))

    def text(self, *names: str) -> str:
        """The first of these that holds text or a number."""
        return next(filter(None, (_as_text(self.get(name)) for name in names)), "")

    def flag(self, *names: str) -> bool | None:
        value = next((self.get(name) for name in names if self.get(name) not in (None, "")), None)
        return None if value is None else bool(truth(value))

    def child(self, name: str) -> "Fields":
        return Fields(self.get(name))

    def children(self, name: str) -> list["Fields"]:
        """A list, which may be wrapped in an object under the same name."""
        value = self.get(name)
        if isinstance(value, dict):
            value = Fields(value).get(name)
        items = within_limit(value) if isinstance(value, list) else []
        return [Fields(item) for item in items if isinstance(item, dict)]

    def at(self, path: str) -> str:
        """A field that the operator named. Dots lead into objects, and into lists of `{id, value}`."""
        if self.has(path):
            return self.text(path)
        name, dot, rest = path.partition(".")
        if not dot:
            return ""
        by_id = {item.text("id"): item.get("value") for item in self.children(name)}
        return Fields(by_id or self.get(name)).at(rest)


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return str(value).strip() if type(value) in (str, int, float) else ""
