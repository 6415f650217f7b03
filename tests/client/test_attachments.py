import gzip
import random
import tarfile
import zipfile
from io import BytesIO

import pytest
from PIL import Image

from inbounds_client.state import visible
from inbounds_client.state.visible import Files
from inbounds_common.masking import mask
from tests.support.documents import pdf

LOG = b"09:01 the disk is full\n"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(packed := BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, BytesIO(content))
    return packed.getvalue()


def drawn(size, form="PNG"):
    Image.new("RGB", size, "teal").save(content := BytesIO(), form)
    return content.getvalue()


def read(content):
    files = Files(with_pictures=True)
    files.add("a", content)
    return files


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(LOG), "a"),
        (zipped({"logs/": b"", "logs/app.log": LOG, "__MACOSX/._app.log": b"\0"}), "a/logs/app.log"),
        (zipped({"app.log.gz": gzip.compress(LOG)}), "a/app.log.gz"),
        (tarred("app.log", LOG), "a/app.log"),
        (pdf(LOG.decode().strip()), "a"),
        (b"\0" * 4096 + LOG + b"\x1b[31mcut\0\n", "a"),
    ],
    ids=["gz", "zip", "gz in zip", "tar.gz", "pdf", "log with NULs"],
)
def test_packed_files_and_pdfs_are_read(content, name):
    files = read(content)
    assert (list(files.texts), files.unread) == ([name], {}) and "the disk is full" in files.texts[name]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (gzip.compress(LOG * 100)[:-20], "damaged"),
        (gzip.compress(b"a" * 200_000), "unpack to over"),
        (zipped({"app.log": b"a" * 200_000}), "unpack to over"),
        (zipped({"app.log": LOG}, zipfile.ZIP_BZIP2), "unusual way"),
        (zipped({f"{number}.log": LOG for number in range(500)}), "too many"),
        (zipped({"b": zipped({"c": zipped({"d": gzip.compress(LOG)})})}), "neither text"),
        (zipped({"[Content_Types].xml": b"<Types/>"}), "office"),
        (bytes(range(256)) * 8, "neither text"),
        (b"\0" * 100, "neither text"),
        (pdf(""), "only pictures"),
        (b"%PDF-1.7 and no more", "PDF"),
        (drawn((3000, 10))[:60], "damaged"),
        (drawn((3000, 10))[:33] + b"\0\0\0\1IDATx\0\0\0\0\0\0\0\1????", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(monkeypatch, content, why):
    monkeypatch.setattr(visible, "MAX_UNPACKED", 100_000)
    assert why in " ".join(read(content).unread.values())


def test_a_damaged_archive_never_raises():
    chance = random.Random(1)
    for whole in (
        zipped({"a.log": LOG, "b.gz": gzip.compress(LOG)}),
        gzip.decompress(tarred("a", LOG))[:1024],
    ):
        for _ in range(300):
            content = bytearray(whole)
            content[chance.randrange(len(content))] = chance.randrange(256)
            read(bytes(content))


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_large_picture_is_shrunk_and_a_small_one_is_left_alone(form):
    small = drawn((300, 200), form)
    assert read(small).pictures == {"a": small}
    assert Image.open(BytesIO(read(drawn((9000, 90), form)).pictures["a"])).size == (2000, 20)


def test_files_whose_names_are_masked_alike_stay_apart():
    files = Files(mask=lambda text: mask(text, ["mail"])[0])
    for name in ("from ann@acme.example", "from lee@acme.example"):
        files.add(name, LOG)
    assert len(files.texts) == 2 and "@" not in " ".join(files.texts)
