"""Tell the newest message from the history that a mail client quoted with it. No line is dropped."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from inbounds_desk.tickets.incoming import clean

_REPLY_SUBJECT = re.compile(
    r"\s*(\[[^]]*\]\s*)?(re|aw|sv|res|antw|odp|ответ|отв|回复|答复|回覆)(\[\d+\])?\s*[:：]", re.IGNORECASE
)
_FORWARD_SUBJECT = re.compile(
    r"\s*(\[[^]]*\]\s*)?(fwd?|wg|tr|пересл\.?|转发|轉寄|轉發)\s*[:：]", re.IGNORECASE
)
_FORWARD_MARK = re.compile(
    r"[- ]*((begin )?forwarded message|(пересылаемое|пересланное|перенаправленное) сообщение"
    r"|начало переадресованного сообщения|转发的?(邮件|消息)(信息)?|下面是被转发的邮件)[-:： ]*",
    re.IGNORECASE,
)
_HISTORY_MARK = re.compile(
    r"[-_]{2,} *(original( message)?|reply message|исходное сообщение|原始邮件|原始郵件|回复的原邮件|原邮件"
    r"|ursprüngliche nachricht|message d'origine|mensaje original) *[-_]{2,}"
    r"|##- .* -##",
    re.IGNORECASE,
)
# "On DATE, NAME wrote:" and its like. Yandex and Mail.ru use no verb.
_WROTE = re.compile(
    r"(\bwrote|\bwrites|писала?|писал\(а\)|пишет|写道|寫道|a écrit|escribió|\bschrieb .*) ?[:：][- ]*$"
    r"|^(?=.*\d:\d\d).*@[\w.-]+ ?>? ?[:：]$",
    re.IGNORECASE,
)
_OPENS_WITH_DATE = re.compile(
    r"[- ]*((On|Am|Le|El) |[在于]|\d{1,4}[./年 -]|(пн|вт|ср|чт|пт|сб|вс|понедельник|вторник|среда|четверг"
    r"|пятница|суббота|воскресенье),)",
    re.IGNORECASE,
)
_TIME = re.compile(r"\d:\d\d")
_TIME_OR_YEAR = re.compile(r"\d:\d\d|20\d\d")
_HEADER = re.compile(
    r"\*?(?:(?P<sender>from|от|от кого|发件人|寄件者|von|de)"
    r"|(?P<date>sent|date|отправлено|дата|发送时间|发送日期|时间|日期|寄件日期|gesendet|envoyé)"
    r"|(?P<other>to|subject|кому|тема|收件人|收件者|主\s?题|主旨|betreff|objet)) ?[:：]",
    re.IGNORECASE,
)
_SENT = re.compile(r"\*?(sent|отправлено|发送|寄件日期|gesendet|envoyé)", re.IGNORECASE)
_TO = re.compile(r"\*?(to|кому|收件人|收件者|an|à) ?[:：]", re.IGNORECASE)
_RULE = re.compile(r"[-_]{8,}")
_LABELS = ("Customer:", "Support:")  # of a help desk's messages
_LONGEST_MARK = 400


def is_forward(subject: str, text: str = "") -> bool:
    return bool(_FORWARD_SUBJECT.match(subject)) or any(map(_FORWARD_MARK.fullmatch, _bare(text.split("\n"))))


def is_reply(subject: str) -> bool:
    return bool(_REPLY_SUBJECT.match(subject))


def introduces_a_message(line: str) -> bool:
    line = line.strip()[:_LONGEST_MARK]
    return bool(
        _FORWARD_MARK.fullmatch(line)
        or _HISTORY_MARK.fullmatch(line)
        or (_RULE.fullmatch(line) and "_" in line)
    )


def split_history(text: str, subject: str = "", reply: bool = False) -> tuple[str, str]:
    """Split the newest message from the history. A forwarded message counts as part of the newest."""
    lines = clean(text).split("\n")
    bare = _bare(lines)
    start = _history_start(lines, bare, is_forward(subject), reply or is_reply(subject))
    if start is None and is_reply(subject):
        start = _last_quotation(lines)
    if start is None:
        return "\n".join(lines), ""
    newest, history = lines[:start], lines[start:]
    first = start + _attribution(lines, bare, start)
    if _quotation_follows(lines, first):
        # Answers may stand between and below lines marked with `>`.
        end = next(
            (at for at in range(first, len(lines)) if not _quoted(lines[at]) and _opens_history(bare, at)),
            len(lines),
        )
        newest += [line for line in lines[first:end] if not _quoted(line)]
        quotations = [line for line in lines[first:end] if _quoted(line) or not line]
        history = lines[start:first] + quotations + lines[end:]
    message = "\n".join(newest).strip()
    return (message, "\n".join(history).strip()) if message else ("\n".join(lines), "")


def messages_of(history: str) -> list[str]:
    lines = history.split("\n")
    bare = _bare(lines)
    starts, at = [0], 0
    while at < len(lines):
        if length := _introduction(lines, bare, at):
            starts.append(at)
        at += length or 1
    messages = ("\n".join(lines[start:end]).strip() for start, end in pairwise([*starts, len(lines)]))
    return [message for message in messages if message]


def words_of(message: str) -> str:
    """Return a message without the label, the attribution or the headers that introduce it."""
    lines = message.split("\n")
    return "\n".join(line.lstrip("> ") for line in lines[_introduction(lines, _bare(lines), 0) :]).strip()


def _introduction(lines: list[str], bare: list[str], at: int) -> int:
    """How many lines introduce a message here, if one begins."""
    below = at + (at + 1 < len(lines) and bool(_RULE.fullmatch(bare[at])))
    if _opens_history(bare, below):
        return _past_headers(bare, below) - at
    return _attribution(lines, bare, at) or int(lines[at] in _LABELS)


class Forwarded(NamedTuple):
    remark: str  # all that stands above it
    sender: str
    recipients: str
    text: str


def forwarded_messages(text: str) -> Iterator[Forwarded]:
    lines = text.split("\n")
    bare = _bare(lines)
    at = 0
    while at < len(lines):
        if _FORWARD_MARK.fullmatch(bare[at]) or _opens_history(bare, at):
            end = _past_headers(bare, at)
            headers = filter(None, map(_HEADER.match, bare[at : end + 5]))
            sender = next((one.string[one.end() :] for one in headers if one.lastgroup == "sender"), "")
            recipients = next(filter(_TO.match, bare[at : end + 5]), "")
            yield Forwarded(
                "\n".join(lines[:at]).strip().rstrip("_-\n"), sender, recipients, "\n".join(lines[at:])
            )
            at = end
        else:
            at += 1


def _bare(lines: list[str]) -> list[str]:
    return [line.lstrip("> \t") if len(line) <= _LONGEST_MARK else "…" for line in lines]


def _past_headers(bare: list[str], at: int) -> int:
    """The first line of text below the separator or the headers that begin here."""
    at += 1
    while at < len(bare) and (not bare[at] or _HEADER.match(bare[at])):
        at += 1
    return at


def _history_start(lines: list[str], bare: list[str], forwarded: bool, reply: bool) -> int | None:
    at = 0
    while at < len(lines):
        opens = _opens_history(bare, at)
        if _FORWARD_MARK.fullmatch(bare[at]) or (
            opens and (forwarded or (not reply and _is_a_form(bare, at)))
        ):
            forwarded, at = False, _past_headers(bare, at)
        elif opens or _attribution(lines, bare, at):
            return at - 1 if at and _RULE.fullmatch(bare[at - 1]) else at
        else:
            at += 1
    return None


def _is_a_form(bare: list[str], at: int) -> bool:
    """Whether these headers are a contact form's. Outlook's own also say when and to whom it was sent."""
    block = bare[at : at + 10]
    return bool(_HEADER.match(bare[at])) and not (any(map(_SENT.match, block)) and any(map(_TO.match, block)))


def _opens_history(bare: list[str], at: int) -> bool:
    """Whether a separator or headers begin here. `From:` and `To:` alone may be a range of dates."""
    if not _HEADER.match(bare[at]):
        return bool(_HISTORY_MARK.fullmatch(bare[at]))
    headers = filter(None, map(_HEADER.match, bare[at : at + 10]))
    return len({header.lastgroup for header in headers}) == 3


def _attribution(lines: list[str], bare: list[str], at: int) -> int:
    """How many lines an attribution takes here, if there is one. Clients wrap long ones."""
    dated = _OPENS_WITH_DATE.match(bare[at])
    for length in (1, 2, 3) if dated and _TIME_OR_YEAR.search(bare[at]) else (1,):
        part = bare[at : at + length]
        if not part[-1] or (length > 1 and _TIME.search(part[-1])):
            break
        text = " ".join(part)
        if _WROTE.search(text):
            # "On Monday the job wrote:" is the customer's own sentence.
            timed, addressed = _TIME.search(text), "@" in text
            if _quoted(lines[at]) or _quotation_follows(lines, at + length):
                return length if timed or addressed or (dated and re.search(r"\d", text)) else 0
            return length if (dated or timed) and (addressed or (timed and "," in text)) else 0
    return 0


def _quotation_follows(lines: list[str], at: int) -> bool:
    return _quoted(next(filter(None, lines[at : at + 5]), ""))


def _last_quotation(lines: list[str]) -> int | None:
    start = len(lines)
    while start and (not lines[start - 1] or _quoted(lines[start - 1])):
        start -= 1
    return start if start < len(lines) else None


def _quoted(line: str) -> bool:
    return line.startswith(">")
