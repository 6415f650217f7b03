"""Read zip files that come from outside, without letting one unpack to more than it declares."""

import zipfile
from collections.abc import Iterable, Iterator
from io import BytesIO

Part = tuple[str, bytes]  # a member's name and content


def is_plain(member: zipfile.ZipInfo) -> bool:
    """Whether a member has no password, and is packed in a way that `read(size)` unpacks only that far."""
    return not member.flag_bits & 1 and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def unpack(archive: zipfile.ZipFile, members: Iterable[zipfile.ZipInfo]) -> Iterator[Part]:
    """Read each member up to its declared size. `ZipFile.read` would first unpack all that it really holds."""
    for member in members:
        if not is_plain(member):
            raise zipfile.BadZipFile("it has a password, or is packed in an unusual way")
        with archive.open(member) as file:
            yield member.filename, file.read(member.file_size)


def repack(parts: Iterable[Part]) -> BytesIO:
    """Make a zip with no compression, which any library can safely read."""
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name, part in parts:
            archive.writestr(name, part)
    return content
