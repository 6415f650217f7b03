import gzip
import hashlib
import mimetypes
import subprocess

import pytest

from inbounds_server.search import site
from inbounds_server.search.sync import check_sources
from tests.support import needs
from tests.support.documents import pdf
from tests.support.upstream import Response, Upstream


class Site(Upstream):
    """Serves `files` by path, with entity tags. A `Response` among them is sent as it is."""

    def __init__(self):
        super().__init__(self.serve)
        self.files, self.sent = {}, []

    def serve(self, request):
        path = request.path + "index.html" * request.path.endswith("/")
        file = self.files.get(request.path, self.files.get(path, Response(404)))
        if file is None or isinstance(file, Response):
            return file
        body = file.replace("SITE", self.url).encode() if isinstance(file, str) else file
        tag = hashlib.sha256(body).hexdigest()
        if request.headers["If-None-Match"] == tag:
            return Response(304)
        self.sent.append(request.path)
        return Response(
            body=body, headers={"ETag": tag, "Content-Type": mimetypes.guess_type(path)[0] or "text/html"}
        )

    @property
    def asked(self):
        return {request.path for request in self.requests}


def page(words, *links, head=""):
    menu = "".join(f'<a href="{link}">link</a>' for link in links)
    return f"<head>{head}</head><nav>{menu}</nav><main><h1>Title</h1><p>export {words}</p></main>"


def sitemap(*paths, kind="urlset"):
    return f"<{kind}>{''.join(f'<url><loc>SITE{path}</loc></url>' for path in paths)}</{kind}>"


@pytest.fixture
def web(library, waits):
    with Site() as web:
        library.tables.append({"kind": "site", "url": f"{web.url}/docs/"})
        yield web


def synced(library, **options):
    library.sync(**options)
    return sorted(set(library.found("export")))


MARKDOWN = (
    "Split it<!-- unsaid --> so:\n\n```\nsplit -b 9m\nls\n```\n\n| Plan | Rows |\n|---|---|\n| Free | 10 |\n"
)
BUILDS = {
    "mkdocs": (
        ["build", "--quiet", "--site-dir", "built"],
        {
            "mkdocs.yml": "site_name: unsaid\nsite_url: SITE/docs/\ncopyright: unsaid",
            "docs/index.md": "# Start\nWelcome.",
            "docs/limits.md": f"# Limits\n## File size\n{MARKDOWN}",
        },
        "limits/#file-size",
    ),
    "sphinx-build": (
        ["-q", ".", "built"],
        {
            "conf.py": 'project = copyright = "unsaid"',
            "index.rst": "Start\n=====\n\nWelcome.\n\n.. toctree::\n\n   limits\n",
            "limits.rst": "Limits\n======\n\nFile size\n---------\n\n.. unsaid\n\n"
            "Split it so::\n\n   split -b 9m\n   ls\n\n"
            ".. csv-table::\n   :header: Plan,Rows\n\n   Free,10\n",
        },
        "limits.html#file-size",
    ),
    "hugo": (
        ["--quiet", "--destination", "built"],
        {
            "config.toml": 'baseURL = "SITE/docs/"\ndisableKinds = ["taxonomy", "term"]',
            "layouts/index.html": "<h1>Start</h1>Welcome.",
            "layouts/_default/single.html": "<header>unsaid</header><article><h1>{{ .Title }}</h1>{{ .Content }}"
            '</article><div class="comments">unsaid</div>',
            "content/limits.md": f"---\ntitle: Limits\naliases: [old]\n---\n## File size\n{MARKDOWN}",
            "content/later.md": "---\npublishDate: 2999-01-01\n---\nunsaid",
        },
        "limits/#file-size",
    ),
}


@pytest.mark.parametrize("generator", BUILDS)
def test_a_real_build_gives_its_own_text_with_code_tables_and_anchors(library, web, generator):
    arguments, files, address = BUILDS[generator]
    library.write({f"project/{name}": text.replace("SITE", web.url) for name, text in files.items()})
    subprocess.run([needs.program(generator), *arguments], cwd=library.root / "project", check=True)
    built = library.root / "project/built"
    web.files = {
        f"/docs/{f.relative_to(built).as_posix()}": f.read_bytes() for f in built.rglob("*") if f.is_file()
    }
    assert library.sync().pages == 2
    [result] = library.search("split")["results"]
    assert (result["title"], result["url"]) == ("Limits", f"{web.url}/docs/{address}")
    assert result["text"] == "Split it so:\n\n```\nsplit -b 9m\nls\n```\n\nPlan: Free; Rows: 10"
    assert library.found("unsaid") == []


def test_pages_are_found_by_sitemap_then_llms_txt_then_links(library, web):
    inner = gzip.compress(sitemap("/docs/a", "/docs/b.pdf", "/blog/c").replace("SITE", web.url).encode())
    web.files = {
        "/robots.txt": "Sitemap: SITE/maps/all.xml",
        "/maps/all.xml": sitemap("/maps/1.xml.gz", "/maps/all.xml", kind="sitemapindex"),
        "/maps/1.xml.gz": inner,
        "/llms.txt": "- [Home](/docs/)\n- [C](SITE/docs/c.md): about\n- [D](/docs/d.md)",
        "/docs/": page("home", "e#top", "/docs/index.html", "e?tab=1"),
        "/docs/b.pdf": pdf("export"),
        "/docs/d.md": "# D\nexport",
        **{f"/docs/{name}": page(name) for name in "ace"},
    }
    assert synced(library) == ["a", "b.pdf"]
    del web.files["/robots.txt"]
    assert synced(library) == ["c", "d.md", "index"]
    del web.files["/llms.txt"]
    assert synced(library) == ["e", "index"]


@pytest.mark.guarantee("G2")
def test_nothing_outside_the_address_is_asked_for(library, web):
    with Upstream() as elsewhere:
        outside = ["/admin", "/docs-old/a", "/docs/%2e%2e/admin", "../admin", f"{elsewhere.url}/docs/a"]
        web.files = {
            "/robots.txt": f"Sitemap: {elsewhere.url}/sitemap.xml",
            "/docs/": page("home", "moved", "team/a", *outside, *(f"out{n}" for n in range(5))),
            "/docs/moved": Response(301, headers={"Location": "/docs/new/"}),
            "/docs/new/": page("new"),
            "/docs/team/": page("team", "a"),
            "/docs/team/a": page("merger"),
            **{f"/docs/out{n}": Response(302, headers={"Location": to}) for n, to in enumerate(outside)},
        }
        library.tables.append({"kind": "site", "url": f"{web.url}/docs/team", "audience": "staff"})
        assert synced(library) == ["index", "new"]
    assert elsewhere.requests == []
    assert not any("admin" in path or "docs-old" in path for path in web.asked)
    assert library.found("merger", audience="staff") == ["a"]


def test_robots_noindex_canonical_exclude_and_versions_are_obeyed(library, web, waits):
    pages = {
        "open": page("open"),
        "drafts/x": page("forbidden"),
        "quiet": page("quiet", head='<meta name="Robots" content="noindex, follow">'),
        "header": Response(body=page("header"), headers={"X-Robots-Tag": "noindex"}),
        "copy": page("copy", head='<link rel="canonical" href="/docs/real">'),
        "changelog/a": page("changelog"),
        "v1/": page("old home"),
        "v1/open": page("old"),
    }
    web.files = {f"/docs/{name}": text for name, text in pages.items()}
    web.files |= {
        "/sitemap.xml": sitemap(*web.files),
        "/robots.txt": "User-agent: *\nDisallow: /*/drafts/\nCrawl-delay: 2",
        "/docs/real": page("real"),
    }
    library.tables[0]["exclude"] = ["changelog/**"]
    assert synced(library) == ["open", "real"]
    assert web.asked.isdisjoint({"/docs/drafts/x", "/docs/changelog/a", "/docs/v1/open"})
    assert waits == [2] * 5


def test_only_what_changed_is_downloaded_again(stored, waits):
    with Site() as web:
        stored.tables.append({"kind": "site", "url": web.url})
        web.files = {"/": page("home", "a", "b"), "/a": page("one"), "/b": page("two")}
        stored.sync()
        web.files["/a"] = page("three")
        web.files["/b"] += "<!-- built again -->"
        for downloaded, changed in ((["/a", "/b"], 1), ([], 0)):
            web.sent.clear()
            [report] = stored.sync().sources
            assert (sorted(web.sent), report.pages, report.changed) == (downloaded, 3, changed)
    assert [stored.found(word) for word in ("one", "two", "three")] == [[], ["b"], ["a"]]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "could not be read"),
        (Response(503), "busy or down"),
        (Response(403), "no sign-in"),
        (Response(301, headers={"Location": "/login"}), "redirects to"),
        (Response(body=page("is closed for maintenance")), "shrunk from 4 pages to 1"),
        (Response(body='<div id="app">Loading…</div><script src="a.js"></script>'), "by script"),
    ],
)
def test_a_site_that_is_down_or_much_smaller_keeps_its_old_pages(library, web, answer, cause):
    web.files = {"/docs/": page("home", *"abc"), **{f"/docs/{name}": page(name) for name in "abc"}}
    before = synced(library)
    web.files = dict.fromkeys(web.files, answer)
    assert library.fails(cause)
    assert sorted(library.found("export")) == before == ["a", "b", "c", "index"]


def test_a_page_that_fails_is_kept_and_one_that_is_gone_or_closed_is_not(library, web):
    web.files = {"/docs/": page("home", *"abcde"), **{f"/docs/{name}": page(name) for name in "abcde"}}
    library.sync()
    web.files |= {"/docs/a": Response(500), "/docs/b": Response(404), "/docs/c": Response(401)}
    assert synced(library) == ["a", "d", "e", "index"]
    web.files = {"/docs/": page("home")}
    assert synced(library, allow_empty=True) == ["index"]


@pytest.mark.parametrize(("limit", "most"), [("MAX_ADDRESSES", 5), ("MAX_TOTAL_BYTES", 500)])
def test_an_endless_site_is_refused(library, web, monkeypatch, limit, most):
    monkeypatch.setattr(site, limit, most)
    web.answer = lambda request: Response(body=page(request.path, "more/") * request.path.endswith("/"))
    assert library.fails("has over")


def test_a_page_that_is_named_like_a_script_is_read(library, web):
    web.files = {"/sitemap.xml": sitemap("/docs/node.js"), "/docs/node.js": Response(body=page("node"))}
    assert synced(library) == ["node.js"]


def test_links_are_relative_to_a_pages_base(library, web):
    web.files = {"/docs/": page("home", "a", head='<base href="/docs/in/">'), "/docs/in/a": page("a")}
    assert synced(library) == ["in/a", "index"]


def test_doctor_tells_whether_a_site_answers(library, web):
    assert [finding.level for finding in check_sources(library.sources)] == ["ok"]
    web.answer = lambda request: None
    assert [finding.level for finding in check_sources(library.sources)] == ["fault"]
