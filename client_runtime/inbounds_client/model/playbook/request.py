"""What the customer's newest message asks for, as far as rules can tell."""

import re
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import unquote

from inbounds_client.state.visible import Visible
from inbounds_common.drafts import mentions
from inbounds_common.languages import Wording, script_of
from inbounds_common.text import one_line

MAX_READ = 20_000  # characters of one text
MAX_QUERY = 600
FEW_WORDS = 5  # a complaint with no more than these gives nothing to go on but an id
LANGUAGES = ("en", "ru", "zh")

_IS_REPLY = re.compile(r"(?i) ?(re|aw|sv|ответ|回复|答复) ?[:：]")
_ERROR_LINE = re.compile(
    r"(?:\b\w{0,30}(?:Error|Exception)|\b(?:error|ERROR|FATAL|fatal))(?:\]:?|:) ?([^\n]{12,200})"
    r"|[\"“«`]([^\"”»`\n]{12,200})[\"”»`]"
)
_CUES = Wording(Path(__file__).with_name("cues.toml"))
says = lru_cache(maxsize=256)(_CUES.says)  # each turn of a task asks the same of the same texts
without = lru_cache(maxsize=256)(_CUES.without)


def content(text: str) -> set[str]:
    """The stems of the words that say what a text is about."""
    return {stem.removesuffix("s") for stem in mentions.stems(without(text, "filler"))}


@cache
def words_in(language: str) -> dict[str, str]:
    """The playbook's own words to a customer, in English unless it has their language."""
    wording = tomllib.loads(Path(__file__).with_name("wording.toml").read_text("utf-8"))
    return dict(wording.get(language, wording["en"]))


class Request:
    """A ticket as the playbook reads it. `new` is the part of its body that is still open, and `text` adds
    the subject unless that is about an older matter."""

    def __init__(self, visible: Visible, job_id_pattern: str) -> None:
        ticket, self._pattern = visible.ticket, job_id_pattern
        self.history, self.hint = ticket.history[:MAX_READ], ticket.hint[:MAX_READ]
        script = script_of(f"{ticket.body[:5000]}\n{ticket.subject[:500]}")
        self.language = script if script in LANGUAGES else "other"

        body, subject = mentions.as_typed(ticket.body[:MAX_READ]), mentions.as_typed(ticket.subject[:500])
        self._settled = says("settled", body)
        is_reply = bool(self.history or _IS_REPLY.match(subject))
        self._refers_back = is_reply and not self._settled and _follows_up(body)
        uses_subject = (self._refers_back or not (is_reply or self._settled)) and subject not in body
        subject = _IS_REPLY.sub("", subject, count=1) if uses_subject else ""
        self.new = _still_open(body)
        self.text, self._whole = f"{subject}\n{self.new}".strip(), f"{subject}\n{body}"

        self.reports_trouble = self.says("failure") or self.says("delay")
        # A ticket that only asks what to do if something goes wrong is no complaint.
        told = without(self.text, "supposed")
        is_trouble = says("failure", told) or says("delay", told)
        self.complains = is_trouble and not says("how_to", told) and not says("outage", told)

        lines = [line[:500] for text in visible.texts.values() for line in text[-MAX_READ:].splitlines()]
        logged = [line for line in lines if says("failure", line)] or (lines if len(lines) <= 200 else [])
        self.job_ids = self._job_ids(logged)
        said = "\n".join([self.text, *logged[-3:]])
        self.error_codes = [c for c in mentions.error_codes(mentions.without_links(said)) if not self._ids(c)]
        pasted = dict.fromkeys(
            one_line(after_error or quoted) for after_error, quoted in _ERROR_LINE.findall(said)
        )
        self.error_messages = [message for message in pasted if len(message.split()) >= 3]

        earlier = self.history if self._refers_back and len(content(self.new)) < 4 else ""
        self.query = self._as_query(f"{self.text}\n{earlier}")
        self.hint_query = "" if self._ids(self.hint) else self._as_query(self.hint)
        self.topic = content(without(self.query, "failure", "delay"))
        self.concern = self._concern()

    def says(self, meaning: str) -> bool:
        return says(meaning, self.text)

    @property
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
        is_plain = not (self.reports_trouble or self.error_messages or self.says("outage"))
        return is_plain and len(self.topic) <= 10 and len(re.findall("[?？]+", self.new)) <= 1

    @property
    def new_questions(self) -> list[str]:
        """The questions that clearly change the subject, and can be understood alone."""
        asked = (self._as_query(s) for s in mentions.sentences(self.new) if says("question", s))
        return [q for q in asked if says("new_topic", q) and not says("failure", q) and len(content(q)) >= 2]

    def _concern(self) -> str | None:
        """Return the reason, if any, why a person must answer whatever the docs say."""
        for concern in ("security", "data_loss", "billing", "person"):
            if says(concern, self._whole):
                return concern
        goes_on = self._refers_back and self.history and says("persists", self.new) and self.reports_trouble
        return "tried" if self.says("tried") or (goes_on and not says("asked_for_id", self.history)) else None

    def _job_ids(self, logged: list[str]) -> list[str]:
        """Find the job ids in the hint, or else the message, its logs or the earlier messages."""
        own = self._ids(self.text)
        hinted = self._ids(re.sub(r"(?i)\b(not|instead of|не) \S+", " ", self.hint))
        found = [id for id in hinted if id not in own] or hinted or own
        if found or (self._settled and not self.reports_trouble):
            return found
        return self._ids("\n".join(logged))[-2:] or (self._ids(self.history) if self._refers_back else [])

    def _as_query(self, text: str) -> str:
        words = without(mentions.without_links(text).strip(), "courtesy")
        for id in self._ids(words)[:20]:
            words = re.sub(re.escape(id), " ", words, flags=re.IGNORECASE)
        return one_line(re.sub(r"\[masked [^]]{1,40}]|<\s{0,3}>", " ", words))[:MAX_QUERY]

    def _ids(self, text: str) -> list[str]:
        return [id for id in mentions.job_ids(_unwrapped(text), self._pattern) if 0 < len(id) <= 200]


def _follows_up(body: str) -> bool:
    """Whether a reply goes on with the earlier matter."""
    has_own_subject = content(without(body, "courtesy", "failure", "thanks"))
    goes_on = any(says(cue, body) for cue in ("follows_up", "tried", "person"))
    return not says("new_topic", body) and (goes_on or not has_own_subject)


def _still_open(body: str) -> str:
    """Drop the sentences up to the last "That works now", which closes the matter."""
    sentences = mentions.sentences(body)
    for place, sentence in reversed(list(enumerate(sentences))):
        if says("settled", sentence):
            rest = re.split(r"(?i)\b(?:but|however|though|now,|но)\b|但是", sentence, maxsplit=1)[1:]
            asks = [sentence] if sentence.endswith(("?", "？")) else []
            return "\n".join([*(rest or asks), *sentences[place + 1 :]])
    return body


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
