"""Choose the reader for a format, and read plain text, PDF and Word files."""

import re
import zipfile
from collections.abc import Callable
from io import BytesIO

from inbounds_common.archives import repack, unpack
from inbounds_common.contract.tools import Audience
from inbounds_common.text import one_line
from inbounds_server.search.access import Fields
from inbounds_server.search.passages import Block, Document, Heading, Unreadable, followable
from inbounds_server.search.paths import GENERATORS
from inbounds_server.search.readers.html import Links, blocks_of, read_html
from inbounds_server.search.readers.markdown import read_markdown
from inbounds_server.search.settings import (
    HTML,
    MANUALS,
    MARKDOWN,
    MAX_MANUAL_BYTES,
    DocsSource,
    FolderSource,
)

MAX_PDF_PAGES = 2000

_UNDERLINED = re.compile(r"\s*+(.+)\n(={3,}|-{3,})[ \t]*(?:\n|$)")
# These files have no front matter. A short line on the first page, or in the header, is how they are marked.
_STAMP = re.compile(
    r"(?m)^(?=.{0,80}$).*?((?i:\bconfidential[ \])]*+(?:$|[-–—|:])|(?:internal|staff)(?: use)? only|do not distribute"
    r"|^[ \[(]*+internal[ \])]*+$)|\bCONFIDENTIAL\b)"
)
_HIDDEN_RUN = re.compile(rb"(?s)<w:r[ >](?:(?!</?w:r[ >]).)*?<w:vanish ?/>.*?(?:</w:r>|\Z)")


def read_document(
    suffix: str, text: str, content: Callable[[], bytes], fields: Fields, links: Links, source: DocsSource
) -> Document:
    """Read a page's `text`, or the `content` of a PDF or Word file."""
    generator = source.generator if isinstance(source, FolderSource) else None
    if suffix in MARKDOWN:
        is_mdx = suffix == ".mdx" or generator in ("docusaurus", "mintlify")
        return read_markdown(text, fields, links, GENERATORS[generator].anchors, is_mdx=is_mdx)
    if suffix in MANUALS:
        blocks, cover = _read_pdf(content()) if suffix == ".pdf" else _read_docx(content())
        if source.audience == Audience.CUSTOMER and (stamp := _STAMP.search(cover)):
            raise Unreadable(f'it is marked "{stamp[1].strip()}"; move it to a source for staff')
        return Document(blocks)
    if suffix == ".rst":
        from inbounds_server.search.readers.rst import read_rst  # docutils is slow to import

        return read_rst(text, links)
    return read_html(text, links) if suffix in HTML else _read_text(text)


def _read_text(text: str) -> Document:
    """Read paragraphs between blank lines, under headings that are underlined."""
    blocks: list[Block] = []
    for paragraph in re.split(r"\n\s*\n", text):
        if heading := _UNDERLINED.match(paragraph):
            blocks.append(Heading(1 if "=" in heading[2] else 2, one_line(heading[1])))
            paragraph = paragraph[heading.end() :]
        if line := one_line(paragraph):
            blocks.append(line)
    return Document(blocks)


def _read_pdf(content: bytes) -> tuple[list[Block], str]:
    from inbounds_common.pdf import BadPdf, pdf_pages

    try:
        pages = pdf_pages(content, MAX_PDF_PAGES, MAX_MANUAL_BYTES)
    except BadPdf as error:
        raise Unreadable(str(error)) from None
    blocks: list[Block] = []
    for number, text in enumerate(pages, start=1):
        # A PDF has lines and no paragraphs, so one is taken to end where a line ends with a sentence.
        if paragraphs := list(filter(None, map(one_line, re.split(r"(?<=[.!?。]) *\n", text)))):
            blocks += [Heading(2, f"Page {number}", f"page={number}"), *paragraphs]
    if not blocks:
        raise Unreadable("it has only pictures; run text recognition on it")
    return blocks, pages[0]


def _read_docx(content: bytes) -> tuple[list[Block], str]:
    import mammoth

    try:
        visible, margins = _without_hidden_text(content)
        html = mammoth.convert_to_html(
            visible,
            style_map="p[style-name='Title'] => h1:fresh",
            convert_image=lambda image: [],
            include_embedded_style_map=False,  # it could turn the reviewers' comments on
        ).value
    except Unreadable:
        raise
    except Exception:  # mammoth raises all kinds of errors for a damaged file
        raise Unreadable("it is damaged, has a password, or is not a Word file") from None
    # A table's first row names its columns, though few authors mark it so.
    html = re.sub(r"<table><tr>.*?</tr>", lambda row: re.sub(r"<(/?)td", r"<\1th", row[0]), html)
    blocks = blocks_of(html, followable)
    return blocks, "\n".join(
        [margins, *(block if isinstance(block, str) else block.text for block in blocks[:5])]
    )


def _without_hidden_text(content: bytes) -> tuple[BytesIO, str]:
    """Return a copy of a Word file without what Word hides, and the text of its headers and footers."""
    archive = zipfile.ZipFile(BytesIO(content))
    members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
    if sum(member.file_size for member in members) > MAX_MANUAL_BYTES:
        raise Unreadable("it is too large once unpacked")
    parts = dict(unpack(archive, members))
    margins = b"".join(xml for name, xml in parts.items() if name.startswith(("word/header", "word/footer")))
    visible = (
        (name, _HIDDEN_RUN.sub(b"", xml) if b"<w:vanish" in xml else xml) for name, xml in parts.items()
    )
    words = re.sub(rb"<[^<>]*+>", b"", margins.replace(b"</w:p>", b"\n"))
    return repack(visible), words.decode(errors="replace")
