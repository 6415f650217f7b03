"""What the customer's newest message asks for, as far as rules can tell."""

import re
import tomllib
from functools import cache, cached_property
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from inbounds_client.state.visible import Visible
from inbounds_common.drafts import mentions
from inbounds_common.text import one_line

Words = dict[str, str]

# Letters and words of Ukrainian, Belarusian, Serbian, Kazakh and Bulgarian that Russian does not have.
_NOT_RUSSIAN = re.compile(
    r"[іїєґўјљњћђџәғқңөұүһ]|ъ[^еёюя\W]|\b(що|чому|дякую|будь ласка|помилк\w*|моля|грешка)\b"
)


def language_of(text: str) -> str:
    """Return `en`, `ru`, `zh` or `other`. Any text in Latin letters counts as English."""
    script = mentions.script_of(text)
    return "other" if script == "ru" and _NOT_RUSSIAN.search(text[:5000].lower()) else script


def words_in(language: str) -> Words:
    wording: dict[str, Words] = _table("wording.toml")
    return wording.get(language, wording["en"])


def says(kind: str, text: str) -> bool:
    return _cue(kind).search(text.replace("’", "'")) is not None


def without(text: str, *kinds: str) -> str:
    text = text.replace("’", "'")
    for kind in kinds:
        text = _cue(kind).sub(" ", text)
    return text


def content(text: str) -> set[str]:
    """The stems of the words that say what a text is about."""
    return {stem.removesuffix("s") for stem in mentions.stems(without(text, "filler"))}


@cache
def _cue(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(_table("cues.toml")[kind]), re.IGNORECASE | re.MULTILINE)


@cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


MAX_READ = 20_000  # characters of one text
MAX_QUERY = 600
CONCERNS = ("security", "data_loss", "billing", "person", "tried")

_IS_REPLY = re.compile(r"(?i) ?(re|aw|sv|ответ|回复|答复) ?[:：]")
_ERROR_LINE = re.compile(
    r"(?:\b\w{0,30}(?:Error|Exception)|\b(?:error|ERROR|FATAL|fatal))(?:\]:?|:) ?([^\n]{12,200})"
    r"|[\"“«`]([^\"”»`\n]{12,200})[\"”»`]"
)


class Request:
    def __init__(self, visible: Visible, job_id_pattern: str) -> None:
        self._visible, self._pattern = visible, job_id_pattern
        ticket = visible.ticket
        self.history, self.hint = ticket.history[:MAX_READ], ticket.hint[:MAX_READ]
        self.language = language_of(f"{ticket.body[:5000]}\n{ticket.subject[:500]}")
        body, subject = mentions.as_typed(ticket.body[:MAX_READ]), mentions.as_typed(ticket.subject[:500])
        self._settled = says("settled", body)
        # "That works now" closes the old matter, and with it the sentences up to there and the subject.
        sentences = mentions.sentences(body)
        done = max((n for n, sentence in enumerate(sentences) if says("settled", sentence)), default=None)
        if done is not None:
            rest = re.split(r"(?i)\b(?:but|however|though|now,|но)\b|但是", sentences[done], maxsplit=1)[1:]
            asks = [sentences[done]] if sentences[done].endswith(("?", "？")) else []
            self.new = "\n".join([*(rest or asks), *sentences[done + 1 :]])
        else:
            self.new = body
        is_reply = bool(self.history or _IS_REPLY.match(subject))
        self.refers_back = (
            is_reply
            and not self._settled
            and not says("new_topic", body)
            and (
                any(says(cue, body) for cue in ("follows_up", "tried", "person"))
                or not content(without(body, "courtesy", "failure", "thanks"))
            )
        )
        uses_subject = self.refers_back or not (is_reply or self._settled)
        self.subject = _IS_REPLY.sub("", subject, count=1) if uses_subject and subject not in body else ""
        self.text = f"{self.subject}\n{self.new}".strip()
        self._whole = f"{self.subject}\n{body}"

    @cached_property
    def concern(self) -> str | None:
        """The reason, if any, why a person must answer whatever the docs say."""
        for concern in CONCERNS:
            if says(concern, self.text if concern == "tried" else self._whole):
                return concern
        goes_on = self.refers_back and self.history and says("persists", self.new) and self.reports_trouble
        return "tried" if goes_on and not says("asked_for_id", self.history) else None

    @cached_property
    def is_thanks(self) -> bool:
        if self.concern or self.hint or self.reports_trouble or says("question", self.new):
            return False
        left = content(without(self.text, "courtesy", "thanks", "praise"))
        if self._settled:
            return len(left) <= 2 and not says("turn", self._whole)
        return says("thanks", self.new) and not left and not self.job_ids

    @property
    def is_one_question(self) -> bool:
        """Whether it is one short question with no fault to diagnose, which one passage could answer."""
        is_plain = not (self.reports_trouble or self.error_messages or says("outage", self.text))
        return is_plain and len(self.topic) <= 10 and len(re.findall("[?？]+", self.new)) <= 1

    @cached_property
    def reports_trouble(self) -> bool:
        return says("failure", self.text) or says("delay", self.text)

    @cached_property
    def complains(self) -> bool:
        """Whether it says that something went wrong, and does not just ask what to do if it does."""
        told = without(self.text, "supposed")
        is_trouble = says("failure", told) or says("delay", told)
        return is_trouble and not says("how_to", told) and not says("outage", told)

    @cached_property
    def job_ids(self) -> list[str]:
        """The job ids from the hint, or else the message, its logs or the earlier messages."""
        own = self._ids(self.text)
        hinted = self._ids(re.sub(r"(?i)\b(not|instead of|не) \S+", " ", self.hint))
        if found := [id for id in hinted if id not in own] or hinted or own:
            return found
        if self._settled and not self.reports_trouble:
            return []
        logged = self._ids("\n".join(self._logged_failures))
        return logged[-2:] or (self._ids(self.history) if self.refers_back else [])

    @cached_property
    def error_codes(self) -> list[str]:
        said = mentions.without_links("\n".join([self.text, *self._logged_failures[-3:]]))
        return [code for code in mentions.error_codes(said) if not self._ids(code)]

    @cached_property
    def error_messages(self) -> list[str]:
        """What the customer pasted after `Error:`, or put in quotation marks."""
        said = "\n".join([self.text, *self._logged_failures[-3:]])
        found = (one_line(pasted or quoted) for pasted, quoted in _ERROR_LINE.findall(said))
        return [message for message in dict.fromkeys(found) if len(message.split()) >= 3]

    @cached_property
    def query(self) -> str:
        earlier = self.history if self.refers_back and len(content(self.new)) < 4 else ""
        return self._as_query(f"{self.text}\n{earlier}")

    @property
    def hint_query(self) -> str:
        return "" if self._ids(self.hint) else self._as_query(self.hint)

    @cached_property
    def questions(self) -> list[str]:
        """The sentences that ask something and can be understood alone."""
        asking = [s for s in mentions.sentences(self.new) if says("question", s)]
        return [query for query in map(self._as_query, asking) if len(content(query)) >= 2]

    @cached_property
    def topic(self) -> set[str]:
        return content(without(self.query, "failure", "delay"))

    @cached_property
    def _logged_failures(self) -> list[str]:
        ends = (text[-MAX_READ:] for text in self._visible.texts.values())
        lines = [line[:500] for text in ends for line in text.splitlines()]
        return [line for line in lines if says("failure", line)] or (lines if len(lines) <= 200 else [])

    def _as_query(self, text: str) -> str:
        words = re.sub(
            r"\[masked [^]]{1,40}]", " ", without(mentions.without_links(text).strip(), "courtesy")
        )
        for id in self._ids(words)[:20]:
            words = re.sub(re.escape(id), " ", words, flags=re.IGNORECASE)
        return one_line(re.sub(r"<\s{0,3}>", " ", words))[:MAX_QUERY]

    def _ids(self, text: str) -> list[str]:
        return [id for id in mentions.job_ids(_unwrapped(text), self._pattern) if 0 < len(id) <= 200]


def _unwrapped(text: str) -> str:
    """Restore links that a mail program split across lines, or that a mail filter wrapped in its own."""
    text = re.sub(r"<https?://[^<>]{1,2000}>", lambda link: "".join(link[0].split()), text)
    text = re.sub(r"(https?://\S{1,500}[-/_=%])\r?\n(?=\w)", r"\1", text)

    def inner(link: re.Match[str]) -> str:
        wrapped = re.search(r"[?&]\w{1,20}=(https?(%3A|%253A|-3A)[^&\s]+)", link[0], re.IGNORECASE)
        if wrapped and wrapped[2] == "-3A":  # Proofpoint's own escapes
            return unquote(wrapped[1].replace("-", "%").replace("_", "/"))
        return unquote(unquote(wrapped[1] if wrapped else link[0]))

    return re.sub(r"https?://\S+", inner, text)
