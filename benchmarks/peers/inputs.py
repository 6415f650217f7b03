"""Tickets, pages and skills of any size, made from a seed."""

import csv
import io
import json
import random
from email.message import EmailMessage
from itertools import accumulate

from tests.support import documents, ticket_files

chance = random.Random(37)
WORDS = [
    "the",
    "my",
    "export",
    "failed",
    "and",
    "we",
    "cannot",
    "import",
    "a",
    "file",
    "to",
    "invoice",
    "role",
]
WORDS += ["".join(chance.choices("aeioubdgklmnprst", k=chance.randint(3, 9))) for _ in range(5000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def sentence():
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=12)).capitalize() + "."


def prose(paragraphs, form="{}\n\n"):
    """Each paragraph has about 200 characters."""
    return "".join(form.format(" ".join(sentence() for _ in range(3)), sentence()) for _ in range(paragraphs))


def tickets(n):
    first = chance.randrange(10**9)
    about = {"organization_id": 360001, "requester_id": 1}
    return [
        {"id": first + i, **about, "subject": sentence(), "description": f"J-42 failed. {prose(2)}"}
        for i in range(n)
    ]


def rows(n):
    listed = tickets(n)
    return [list(listed[0]), *(list(ticket.values()) for ticket in listed)]


def table(n):
    csv.writer(text := io.StringIO()).writerows(rows(n))
    return text.getvalue()


def thread(n):
    comments = [{"id": i, "author_id": 1 + i % 2, "public": True, "body": prose(2)} for i in range(2 * n + 1)]
    return json.dumps(tickets(1)[0] | {"comments": comments})


def mail(body, kind="plain", **attached):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "ada@acme.example", "help@firm.example", sentence()
    message.set_content(f"J-42 failed. {body}", kind)
    for suffix, data in attached.items():
        message.add_attachment(data, "application", "octet-stream", filename=f"attached.{suffix}")
    return message.as_string()


def outlook(paragraphs=2):
    subject, body, sender = 0x37, 0x1000, 0xC1F
    texts = {subject: sentence(), body: f"J-42 failed. {prose(paragraphs)}", sender: "ada@acme.example"}
    return ticket_files.outlook_message(texts)


def log(n):
    return "".join(f"2026-03-12 09:{i % 60:02}:07 INFO id={i} {sentence()}\n" for i in range(n)).encode()


def pdf(n):
    return documents.pdf(*(prose(10) for _ in range(n)))


def page(sections=8):
    return f"<html><title>{sentence()}</title><main>{prose(sections, '<h2>{1}</h2><p>{0}</p>')}</main></html>"


def skill(name, files=2):
    head = f"---\nname: {name}\ndescription: Use when {sentence()}\n---\n"
    return {f"{name}/SKILL.md": head + prose(9)} | {f"{name}/notes/{i}.md": prose(9) for i in range(files)}


def skills(n):
    return {path: text for i in range(n) for path, text in skill(f"skill-{i}").items()}


def each(n, suffix, make):
    return {f"{i}.{suffix}": make() for i in range(n)}


def markdown(sections=8):
    return f"# {sentence()}\n\n" + prose(sections, "## {1}\n\n{0}\n\n")


def mailbox(n):
    return "".join(f"From ada@acme.example Thu Mar 12 09:55:00 2026\n{mail(prose(2))}\n" for _ in range(n))


def eval_case():
    return f'workspace = "acme"\nresult = "either"\nticket = "J-42 failed. {sentence()}"'
