"""How many of the links that search gives lead nowhere in a real build of the same docs.

python -m benchmarks.search_links GENERATOR SOURCES BUILT    BUILT is the generator's output for SOURCES
"""

import sys
from pathlib import Path
from urllib.parse import unquote

from inbounds_common.html.tags import Element, read_tags
from inbounds_server.search.folder import list_folder
from inbounds_server.search.passages import Listing
from inbounds_server.search.settings import FolderSource

SITE = "https://docs.example"


def leads_somewhere(url, built):
    path, _, anchor = url.removeprefix(f"{SITE}/").partition("#")
    file = built / unquote(path)
    file = file if file.is_file() else file / "index.html"
    if not file.is_file():
        return False
    tags = (tag for tag in read_tags(file.read_text("utf-8")) if isinstance(tag, Element))
    return not anchor or any(tag.attributes.get("id") == unquote(anchor) for tag in tags)


def main(generator, sources, built):
    source = FolderSource(kind="folder", path=sources, url=SITE, generator=generator)
    pages = [page for page in list_folder(source, [source]) if isinstance(page, Listing)]
    urls = sorted({passage.url for page in pages for passage in page.read()})
    wrong = [url for url in urls if not leads_somewhere(url, Path(built))]
    print(*wrong, f"{len(wrong)} of {len(urls)} links are wrong.", sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
