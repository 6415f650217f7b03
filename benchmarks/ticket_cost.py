"""Does reading a ticket cost time in proportion to its size?

Repeats seeded runs of awkward characters in each place where a sender can put text, at one size and at four
times that size. Linear cost gives a ratio near 4, and quadratic cost near 16. Exits 1 past 9.
"""

import argparse
import json
import random
import sys
import time

from inbounds_common.masking import mask
from inbounds_desk.tickets.read import Incoming, ReadOptions, parse_tickets

PIECES = [
    *"a1 \t\n>-_.,:;=@\"'(<[{\\%/\u0301\u0316\uff9e",
    *(
        "From ",
        "From: a@b\n",
        "To: a\n",
        "Subject: ",
        "On 1 May 10:00 ",
        "wrote:",
        "https://",
        "?url=http%3A",
    ),
    *("<a ", "<!--", "<p>", "<?xml", "=?utf-8?q?", "?=", "```", "eyJ", "sk-", "password=", "4111 ", "--b\n"),
]
MAIL = "From: a@b.example\nSubject: Re: x\nMIME-Version: 1.0\n"
PLACES = {
    "text": ("a.txt", "{}"),
    "table": ("a.csv", "ticket_id,body\n1,{}"),
    "json": ("a.json", '{{"subject": {0}, "body": {0}, "attachments": [{{"name": {0}, "content": ""}}]}}'),
    "mailbox": ("a.mbox", "From \n" + MAIL + "\nHi\n{}"),
    "headers": ("a.eml", "From: {0}\nSubject: {0}\nContent-Type: text/plain; name={0}\n\nHi"),
    "html": ("a.eml", MAIL + "Content-Type: text/html\n\n{}"),
    "parts": ("a.eml", MAIL + "Content-Type: multipart/alternative; boundary=b\n\n--b\n\n{0}\n--b\n\nx{0}"),
}
FLOOR = 0.02  # seconds: a shorter time is mostly noise


def seconds(place: str, text: str) -> float:
    name, template = PLACES[place]
    content = template.format(json.dumps(text) if place == "json" else text).encode()
    began = time.process_time()
    for item in parse_tickets(name, content, ReadOptions()):
        if isinstance(item, Incoming):
            mask(item.ticket.customer_text)
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    choose = random.Random(options.seed)
    seconds("text", "Loads the patterns.")
    results = []
    for _ in range(options.runs):
        opening, run = choose.choice(PIECES), "".join(choose.choices(PIECES, k=choose.randint(1, 3)))
        for place in PLACES:
            small, large = (
                seconds(place, opening + run * (times * options.size // len(run))) for times in (1, 4)
            )
            results.append((large / max(small, FLOOR), large, place, opening, run))
    for ratio, large, place, opening, run in sorted(results, reverse=True)[:5]:
        print(f"{ratio:4.1f} times ({large:.2f} s) in {place}: {opening!r}, then {run!r} repeated")
    return int(max(results)[0] > 9)


if __name__ == "__main__":
    sys.exit(main())
