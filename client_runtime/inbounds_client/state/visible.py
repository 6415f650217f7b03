"""What a model may see of a ticket, its attachments and the evidence: no secret, and no staff-only text."""

import base64
import gzip
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from itertools import accumulate
from typing import IO, cast
from zipfile import ZipFile

from inbounds_client.state.events import Started
from inbounds_client.state.ticket import Ticket
from inbounds_common.archives import is_plain
from inbounds_common.contract.tools import Audience, Json
from inbounds_common.drafts.evidence import Evidence, is_for_customer
from inbounds_common.errors import InboundsError
from inbounds_common.masking import mask
from inbounds_common.text import UNPRINTABLE, decode, one_line

MAX_TEXT = 1_000_000  # characters of one file. Of a longer one, the beginning and the end are read
MAX_ALL_TEXT = 10_000_000
MAX_FILES = 100  # for one ticket, counting those inside archives
MAX_UNPACKED = 50_000_000  # bytes, for one ticket
MAX_NESTING = 3  # a .gz in a .tar in a .gz
MAX_PDFS, MAX_PDF_PAGES, MAX_PDF_BYTES = 10, 200, 5_000_000
MAX_PICTURES = 4
MAX_PICTURE_BYTES = 3_750_000  # providers take 5 MB, in base64
MAX_SIDE = 2000  # pixels. Providers refuse or shrink larger pictures
MAX_PIXELS = 60_000_000
SHOWN_AT_ONCE = 3000  # characters of attachments

_CUSTOMERS_FIELDS = ("subject", "body", "history", "sender_name", "sender_address")
# How a search was ranked, which a model does not need.
_RANKING = {
    "terms",
    "index",
    "score",
    "similarity",
    "coverage",
    "matched_terms",
    "partly_matched_terms",
    "audience",
}
_PICTURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@dataclass
class Files:
    """What could be read of a ticket's attachments. A file in an archive is named like `logs.zip/app.log`."""

    texts: dict[str, str] = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)  # why not, by name
    with_pictures: bool = False
    mask: Callable[[str], str] = str  # for names and texts
    _seen: int = 0
    _pdfs: int = 0
    _unpacked: int = 0

    def add(self, name: str, content: bytes | IO[bytes], depth: int = 0) -> None:
        self._seen += 1
        name = self.mask(one_line(name)[:200])
        if name in self.texts or name in self.pictures or name in self.unread:  # as in one thread's mails
            name = f"{name} ({self._seen})"
        try:
            self._read(name, content, depth)
        except InboundsError as why:
            self.unread[name] = str(why)
        except Exception:  # each format's reader has its own ways to fail on a damaged file
            self.unread[name] = "it is damaged"

    def _read(self, name: str, source: bytes | IO[bytes], depth: int) -> None:
        if self._seen > MAX_FILES or sum(map(len, self.texts.values())) >= MAX_ALL_TEXT:
            raise InboundsError("the ticket has too many files")
        content = source if isinstance(source, bytes) else self._unpack(source)
        if picture_type(content):
            if not self.with_pictures:
                raise InboundsError("`[model] pictures` is off")
            if len(self.pictures) == MAX_PICTURES:
                raise InboundsError(f"only {MAX_PICTURES} pictures are shown")
            self.pictures[name] = _shrunk(content)
        elif depth < MAX_NESTING and (members := _members(name, content)):
            for member_name, member in members:
                self.add(member_name, member, depth + 1)
                if self._seen > MAX_FILES:
                    raise InboundsError("it holds too many files to read them all")
        elif content.startswith(b"%PDF-"):
            self._pdfs += 1
            if self._pdfs > MAX_PDFS:
                raise InboundsError(f"only {MAX_PDFS} PDFs are read")
            self.texts[name] = self.mask(_trimmed(_pdf_text(content)))
        else:
            self.texts[name] = self.mask(_trimmed(_plain_text(content)))

    def _unpack(self, stream: IO[bytes]) -> bytes:
        content = stream.read(max(0, MAX_UNPACKED - self._unpacked) + 1)
        self._unpacked += len(content)
        if self._unpacked > MAX_UNPACKED:
            raise InboundsError(f"the ticket's files unpack to over {MAX_UNPACKED // 10**6} MB")
        return content


def _members(name: str, content: bytes) -> Iterator[tuple[str, IO[bytes]]] | None:
    """The files in an archive, or None if it is not one."""
    if content.startswith(b"\x1f\x8b"):
        return iter([(name, cast(IO[bytes], gzip.open(BytesIO(content))))])
    if content.startswith(b"PK\x03\x04"):
        return _in_zip(name, ZipFile(BytesIO(content)))
    return _in_tar(name, content) if content[257:262] == b"ustar" else None


def _in_zip(name: str, archive: ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise InboundsError("office documents cannot be read")
    for member in archive.infolist():
        if not is_plain(member):
            raise InboundsError("it has a password, or is packed in an unusual way")
        if not member.is_dir() and not member.filename.startswith("__MACOSX/"):
            yield f"{name}/{member.filename}", archive.open(member)


def _in_tar(name: str, content: bytes) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=BytesIO(content), mode="r:") as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                yield f"{name}/{member.name}", stream


def _pdf_text(content: bytes) -> str:
    from inbounds_common.pdf import pdf_pages  # few tickets need it

    if not (text := "\n\n".join(pdf_pages(content, MAX_PDF_PAGES, MAX_PDF_BYTES))).strip():
        raise InboundsError("it holds only pictures of pages")
    return text


def _plain_text(content: bytes) -> str:
    """Decode a text file. A crash or a rotation leaves NUL bytes in a log, so those do not make it binary."""
    text = decode(content, errors="replace")
    start = text.replace("\0", "")[:2000]
    if "\0" in text and len(re.findall("[\x01-\x08\x0e-\x1a\ufffd]", start)) * 50 >= len(start):
        raise InboundsError("it is neither text, a PDF nor a picture")
    return text


def _trimmed(text: str) -> str:
    if len(text) > MAX_TEXT:  # at the ends of lines, since half a secret would not be masked
        first, last = text[: MAX_TEXT // 2].rpartition("\n")[0], text[-MAX_TEXT // 2 :].partition("\n")[2]
        text = f"{first}\n[The middle of this long file is left out.]\n{last}"
    return UNPRINTABLE.sub("", text)


def _shrunk(content: bytes) -> bytes:
    """Shrink a picture to a size that every provider takes."""
    from PIL import Image, ImageOps  # few tickets need it

    is_light = len(content) <= MAX_PICTURE_BYTES
    try:
        picture = Image.open(BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP"))
    except Image.DecompressionBombError:
        raise InboundsError("it is too large") from None
    except OSError:
        if is_light:
            return content  # the provider may make more of it
        raise
    if is_light and max(picture.size) <= MAX_SIDE:
        return content
    if picture.width * picture.height > MAX_PIXELS:
        raise InboundsError("it is too large")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    on_white.convert("RGB").save(small := BytesIO(), "JPEG", quality=80)
    return small.getvalue()


def picture_type(content: bytes) -> str | None:
    """Tell a picture's type from its first bytes, since a provider refuses a wrongly declared one."""
    return next((kind for kind, start in _PICTURES.items() if re.match(start, content)), None)


def encode_picture(content: bytes) -> tuple[str | None, str]:
    return picture_type(content), base64.b64encode(content).decode()


class Visible(Files):
    """A ticket and its attachments, with everything masked. Making one can take seconds."""

    def __init__(self, ticket: Ticket, started: Started | None) -> None:
        kinds: dict[str, None] = {}

        def hide(text: str) -> str:
            if not (started and started.masking):
                return text
            shown, found = mask(text)
            kinds.update(dict.fromkeys(found))
            return mask(shown, started.also_masked)[0] if started.also_masked else shown

        super().__init__(with_pictures=bool(started and started.pictures), mask=hide)
        for file in ticket.attachments:
            self.add(file.name, file.content)
        theirs = {name: hide(getattr(ticket, name)) for name in _CUSTOMERS_FIELDS}
        self.secrets = tuple(kinds)  # the kinds that the customer pasted
        ours = {name: tuple(map(hide, getattr(ticket, name))) for name in ("notes", "earlier_findings")}
        self.ticket = ticket.model_copy(update={**theirs, **ours, "hint": hide(ticket.hint)})

    @property
    def short_texts(self) -> dict[str, str]:
        """The attachments that are shown with the ticket, which saves the model a turn."""
        shortest = sorted(self.texts, key=lambda name: len(self.texts[name]))
        totals = zip(shortest, accumulate(len(self.texts[name]) for name in shortest), strict=True)
        return {name: self.texts[name] for name, total in totals if total <= SHOWN_AT_ONCE}


def without_staff_text(evidence: Evidence) -> Json:
    """Return a result as the model reads it. Of a staff page, only "Tell the customer" is left."""
    if evidence.kind != "pages":
        return evidence.data
    hits = evidence.data["results"]
    results = [
        _without_ranking(hit) if hit["audience"] == Audience.CUSTOMER else {"tell_the_customer": hit["text"]}
        for hit in hits
        if is_for_customer(hit)
    ]
    # The other fields describe the pages found, such as by their headings.
    is_public = hits and all(hit["audience"] == Audience.CUSTOMER for hit in hits)
    about = evidence.data if is_public else {"warning": evidence.data.get("warning")}
    return {**_without_ranking(about), "results": results}


def _without_ranking(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value and name not in _RANKING}
