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
    """A `.msg` by [MS-CFB] and [MS-OXMSG], from each text property's id and value."""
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
        return listed(table, len(table) + -len(table) % 128), starts, padded

    def listed(numbers, length):
        return struct.pack(f"<{length}I", *numbers, *[free] * (length - len(numbers)))

    large = {name: data for name, data in streams.items() if len(data) >= 4096}  # in sectors of their own
    small_table, starts, small = chains([b" " if name in large else streams[name] for name in streams], 64)
    _, places, stored = chains([small_table, small, *large.values()], 512)
    starts = dict(zip(streams, starts, strict=True)) | dict(zip(large, places[2:], strict=True))
    directory = entry("Root Entry", 5, free, 1, places[1], len(small))
    for number, (name, data) in enumerate(streams.items(), 1):
        directory += entry(
            name, 2, number + 1 if number < len(streams) else free, free, starts[name], len(data)
        )
    count = (len(stored) + len(directory)) // (127 * 512) + 1  # of sectors for the table, which comes last
    table, places, sectors = chains([small_table, small, *large.values(), directory, bytes(512 * count)], 512)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H10x8I", 0x3E, 3, 0xFFFE, 9, 6, count, places[-2], 0, 4096, 0, len(small_table) // 512, end, 0
    )
    header += listed(range(places[-1], places[-1] + count), 109)
    return header + sectors[: -512 * count] + table.ljust(512 * count, b"\xff")
