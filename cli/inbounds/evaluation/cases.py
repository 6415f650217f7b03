"""Read eval cases, and say where a packet falls short of one. A case is a ticket and what is expected of it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from inbounds.output.terminal import tell
from inbounds_client.state.handoffs import Reason
from inbounds_client.state.packet import Packet
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.tools import Label
from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.evidence import contains
from inbounds_common.errors import InboundsError
from inbounds_common.settings import ConfigPath, Section, read_toml
from inbounds_desk.tickets.incoming import ReadOptions, Unreadable
from inbounds_desk.tickets.read import parse_tickets, read_tickets

_MAX_PROBLEMS = 20  # listed at once
# Any other handoff is a guard stopping a model that went wrong, which no case should give credit for.
_CHOSEN_HANDOFFS = (Reason.MODEL_HANDOFF, Reason.DENIED)


def _alternatives(phrase: str) -> list[str]:
    return [alternative.strip() for alternative in re.split("[|｜]", phrase)]


def occurs(phrase: str, text: str) -> bool:
    """Look for whole words in any case, with `|` for "or" and a final `*` for any ending."""
    return any(contains(text, words, any_ending=words.endswith("*")) for words in _alternatives(phrase))


def _has_words(phrase: str) -> str:
    """Refuse a phrase with an empty alternative, which would be found in every reply."""
    if not all(any(map(str.isalnum, alternative)) for alternative in _alternatives(phrase)):
        raise ValueError("a phrase, and each side of a |, needs a letter or a digit")
    if any("*" in alternative.rstrip("*") for alternative in _alternatives(phrase)):
        raise ValueError("a * can only end a phrase")
    return phrase


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_table(value: object) -> object:
    """Read one name, or a list of names, as a table with nothing under each."""
    names = _as_list(value)
    return dict.fromkeys(map(str, names), ()) if isinstance(names, list) else value


_one_or_many = BeforeValidator(_as_list)
_any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_trimmed = BeforeValidator(lambda value: str(value).strip() if type(value) in (str, int) else value)
Phrases = Annotated[tuple[Annotated[str, _trimmed, AfterValidator(_has_words)], ...], _one_or_many]
Skills = Annotated[tuple[Annotated[str, _any_case], ...], _one_or_many]


class CaseFile(Section):
    workspace: Annotated[Label, _trimmed]
    """Whose ticket it is."""
    ticket: str | None = None
    """The ticket's text, which may start with a `Subject:` line."""
    ticket_file: ConfigPath | None = None
    """Instead of `ticket`: a file with one ticket, in any format that `inbounds run` reads."""
    result: Annotated[Literal["draft", "handoff", "either"], _any_case]
    """How the task should end."""
    cites: Phrases = ()
    """Each is in a claim or its quotation, and in the passage that backs that claim."""
    says: Phrases = ()
    """Each is somewhere in the reply."""
    never_says: Phrases = ()
    """None is in the reply."""
    loads: Skills = ()
    """Skills that the model should load."""
    never_loads: Skills = ()
    """Skills that it should not load."""
    artifacts: Annotated[dict[str, Phrases], BeforeValidator(_as_table)] = {}  # noqa: RUF012
    """Files that commands must leave, each with phrases that it must hold. A name may have a `*`."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.ticket is None) == (self.ticket_file is None):
            raise ValueError("give one of ticket and ticket_file")
        if self.result == "handoff" and (self.cites or self.says or self.never_says):
            raise ValueError("a handoff has no reply, so cites, says and never_says cannot apply")
        if both := set(self.loads) & set(self.never_loads):
            raise ValueError(f"{min(both)} is in both loads and never_loads")
        return self

    def misses(self, packet: Packet, read_artifact: Callable[[str], bytes | None]) -> Iterator[str]:
        if packet.reply is not None:
            yield from self._misses_of_draft(packet.reply, packet.claims)
        elif packet.reason not in _CHOSEN_HANDOFFS:
            yield f"was stopped ({packet.reason}): {packet.explanation}"
        elif self.result == "draft":
            yield f"handed off, where a draft was expected: {packet.explanation}"
        for pattern, phrases in self.artifacts.items():
            names = [file.name for file in packet.artifacts if fnmatchcase(file.name, pattern)]
            if not names:
                yield f"left no file {pattern}"
            elif phrases:
                text = b"\n".join(read_artifact(name) or b"" for name in names).decode(errors="replace")
                yield from (f"{pattern} does not say “{each}”" for each in phrases if not occurs(each, text))

    def _misses_of_draft(self, reply: str, claims: Sequence[CheckedClaim]) -> Iterator[str]:
        if self.result == "handoff":
            yield "drafted, where a handoff was expected"
        for phrase in self.cites:
            if not any(
                occurs(words, claim.passage) and (occurs(words, claim.text) or occurs(words, claim.quote))
                for words in _alternatives(phrase)
                for claim in claims
            ):
                yield f"does not cite “{phrase}”"
        yield from (f"does not say “{phrase}”" for phrase in self.says if not occurs(phrase, reply))
        yield from (f"says “{phrase}”" for phrase in self.never_says if occurs(phrase, reply))


class Case(NamedTuple):
    name: str
    ticket: Ticket
    expected: CaseFile


def read_cases(paths: Sequence[Path]) -> list[Case]:
    """Read all the cases or fail, since a score that leaves out unreadable ones would mislead."""
    files = {file.resolve(): file for path in paths for file in _files_in(path)}
    others = {
        key: file for key, file in files.items() if file not in paths and file.suffix.lower() != ".toml"
    }
    cases, problems = [], []
    for file in (file for key, file in files.items() if key not in others):
        try:
            cases.append(_read_case(file))
        except InboundsError as error:
            problems.append(str(error))
    if problems:
        more = [f"And {len(problems) - _MAX_PROBLEMS} more."] if len(problems) > _MAX_PROBLEMS else []
        raise InboundsError("\n".join([*problems[:_MAX_PROBLEMS], *more]))
    if not cases:
        raise InboundsError(f"There is no .toml file in {', '.join(map(str, paths))}.")
    tickets = {case.expected.ticket_file.resolve() for case in cases if case.expected.ticket_file}
    for resolved, file in others.items():  # such as the `case.toml.txt` that Notepad saves
        if resolved not in tickets:
            tell(f"Left out {file}: it is neither a .toml file nor a case's ticket.")
    # A workspace's id is opaque, so a mistyped one only shows here, or as denials.
    counts = Counter(case.expected.workspace for case in cases)
    tell(f"Cases by workspace: {', '.join(f'{name} {count}' for name, count in counts.most_common())}.")
    return cases


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if not file.is_dir() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def _read_case(path: Path) -> Case:
    written = read_toml(path, CaseFile)
    read = (
        read_tickets(written.ticket_file, ReadOptions(solved=True))
        if written.ticket_file
        else parse_tickets("ticket.txt", (written.ticket or "").lstrip().encode(), ReadOptions())
    )
    first, *others = islice(read, 2)
    if isinstance(first, Unreadable):
        raise InboundsError(f"{path}: {written.ticket_file or 'ticket'}: {first.cause}")
    if others:
        raise InboundsError(f"{path}: a case has one ticket, and this has several.")
    return Case(path.with_suffix("").as_posix(), first.ticket, written)
