"""Short ways to read tickets in a test."""

import io
import json
import struct

import openpyxl

from inbounds_desk.tickets.incoming import Incoming, ReadOptions, Unreadable
from inbounds_desk.tickets.read import parse_tickets


def parse(name, content, **options):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    if isinstance(content, str):
        content = content.encode()
    return list(parse_tickets(name, content, ReadOptions(**options)))


def only(name, content, **options):
    [item] = parse(name, content, **options)
    assert isinstance(item, Incoming), item
    return item


def refusal(name, content, **options):
    [item] = parse(name, content, **options)
    assert isinstance(item, Unreadable), item
    return item.cause


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def outlook_message(properties):
    """A small `.msg` by [MS-CFB] and [MS-OXMSG], from each text property's id and value."""
    end, free = 0xFFFFFFFE, 0xFFFFFFFF
    streams = {f"__substg1.0_{key:04X}001F": text.encode("utf-16le") for key, text in properties.items()}
    streams["__properties_version1.0"] = bytes(32) + b"".join(
        struct.pack("<HHIQ", 0x1F, key, 6, 2 * len(text) + 2) for key, text in properties.items()
    )

    def entry(name, kind, right, child, start, size):
        name = name.encode("utf-16le") + bytes(2)
        return struct.pack("<64sHBBIII36xIQ", name, len(name), kind, 1, free, right, child, start, size)

    def chains(pieces, unit):
        table, starts = [], []
        for piece in pieces:
            starts.append(len(table))
            table += [*range(len(table) + 1, len(table) + -(-len(piece) // unit)), end]
        padded = b"".join(piece + bytes(-len(piece) % unit) for piece in pieces)
        return struct.pack("<128I", *table, *[free] * (128 - len(table))), starts, padded

    small_table, starts, small = chains(list(streams.values()), 64)
    directory = entry("Root Entry", 5, free, 1, 2, len(small))
    for number, (name, data) in enumerate(streams.items(), 1):
        directory += entry(
            name, 2, number + 1 if number < len(streams) else free, free, starts[number - 1], len(data)
        )
    table, starts, sectors = chains([bytes(512), small_table, small, directory], 512)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H10x9I", 0x3E, 3, 0xFFFE, 9, 6, 1, starts[3], 0, 4096, 1, 1, end, 0, 0
    )
    return header.ljust(512, b"\xff") + table + sectors[512:]
