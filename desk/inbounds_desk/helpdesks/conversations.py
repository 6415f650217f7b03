"""A help desk's conversation as a ticket, with the customer's files."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from inbounds_common.errors import InboundsError
from inbounds_common.text import one_line
from inbounds_common.upstream.faults import within
from inbounds_common.upstream.web import Web
from inbounds_desk.helpdesks.notes import is_ours
from inbounds_desk.helpdesks.vendor import MOST_POSTS, Conversation, Post, Vendor
from inbounds_desk.tickets.fields import exact_id, listing
from inbounds_desk.tickets.incoming import BadInput, Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.read import parse_tickets
from inbounds_desk.tickets.records import check_is_ticket

MOST_FILES, MOST_BYTES, DOWNLOAD_SECONDS = 20, 25_000_000, 30
_MOST_CHARACTERS = 200_000  # each of the new messages, the earlier ones and the notes
_MOST_REDIRECTS = 3


def unanswered(conversation: Conversation) -> list[Post]:
    """What the customer has written since an employee last answered in public."""
    waiting: list[Post] = []
    for post in conversation.posts:
        if post.voice == "Customer" and not post.automatic and (post.text or post.files):
            waiting.append(post)
        elif post.voice == "Support" and not post.automatic:
            waiting.clear()
    return waiting


def read_webhook(body: bytes, options: ReadOptions) -> Incoming:
    items = parse_tickets("webhook.json", body, options)
    if isinstance(first := next(items), Unreadable):
        raise BadInput(first.cause)
    if next(items, None) is not None:
        raise BadInput("A webhook must hold one ticket, and this has more.")
    return first


def as_ticket(
    conversation: Conversation,
    new: Sequence[Post],
    files: Sequence[tuple[str, bytes | None]],
    column: str | None,
) -> Incoming:
    """It goes through the readers, as our own JSON, so that it is cleaned and checked like any other."""
    # Our earlier notes are left out: they hold old evidence, which may even be another workspace's.
    others = [post for post in conversation.posts if post not in new and post.text and not is_ours(post.text)]
    texts = [
        "\n\n".join(post.text for post in new),
        "\n\n".join(f"{post.voice}:\n{post.text}" for post in others if post.voice != "Note"),
        "\n\n".join(post.text for post in others if post.voice == "Note"),
    ]
    body, history, notes = (text[-_MOST_CHARACTERS:] for text in texts)
    missing = listing(name for name, content in files if content is None)
    record = {
        "reference": conversation.ticket,
        "subject": conversation.subject,
        "body": body.strip() or "(The customer sent only files.)",
        "history": history,
        "notes": [notes],
        "sender_name": conversation.sender_name,
        "sender_address": conversation.sender_address,
        "attachments": [
            {"name": name, "content": base64.b64encode(content).decode()}
            for name, content in files
            if content
        ],
    }
    incoming = read_webhook(json.dumps(record).encode(), ReadOptions())
    warnings = list(incoming.ticket.warnings)
    if any(content is None for _, content in files):
        warnings.append(f"These files are in the help desk, and were not fetched: {missing}")
    if conversation.is_cut or max(map(len, texts)) > _MOST_CHARACTERS:
        warnings.append(
            f"The conversation's start was left out: it is over {MOST_POSTS} messages, or too long."
        )
    workspace = None
    if column and conversation.fields:
        check_is_ticket(conversation.fields, ReadOptions(workspace_column=column))
        workspace = exact_id(one_line(conversation.fields.at(column))) or None
    ticket = incoming.ticket.model_copy(update={"warnings": tuple(warnings)})
    return replace(incoming, ticket=ticket, workspace=workspace)


async def download_files(
    conversation: Conversation, vendor: Vendor, web: Web, home: str
) -> list[tuple[str, bytes | None]]:
    """The customer's files, the newest first. One that cannot be had costs a warning, and not the ticket."""
    files: list[tuple[str, bytes | None]] = []
    room = MOST_BYTES
    for name, url in (
        f for post in reversed(conversation.posts) if post.voice == "Customer" for f in post.files
    ):
        content = await _download(url, vendor, web, home) if len(files) < MOST_FILES else None
        files.append((name, content if content is not None and len(content) <= room else None))
        room -= len(files[-1][1] or b"")
    return files


async def _download(url: str, vendor: Vendor, web: Web, home: str) -> bytes | None:
    """Only from the help desk, or from where it sends us over TLS. The credential stays with the help desk."""
    try:
        with within(DOWNLOAD_SECONDS):
            for redirects in range(_MOST_REDIRECTS + 1):
                if urlsplit(url)[:2] == urlsplit(home)[:2]:
                    reply = await vendor.download(url)
                elif redirects and urlsplit(url).scheme in ("https", urlsplit(home).scheme):
                    reply = await web.send("The file's host", "GET", url, {})
                else:
                    break
                if "location" not in reply.headers:
                    return reply.body if reply.status == 200 else None
                url = urljoin(url, reply.headers["location"])
    except (InboundsError, ValueError):
        pass
    return None
