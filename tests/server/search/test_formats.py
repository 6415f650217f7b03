import re

import pytest

from inbounds_server.search.access import SourceFolders
from inbounds_server.search.folder import list_folder
from inbounds_server.search.passages import MAX_PASSAGE, Listing, Unreadable
from inbounds_server.search.settings import FolderSource
from tests.support.needs import shared_data


@pytest.fixture
def read(tmp_path):
    def read(name, text, **settings):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        source = FolderSource(kind="folder", path=tmp_path, **settings)
        pages = [page for page in list_folder(source, SourceFolders([source])) if isinstance(page, Listing)]
        return [passage for page in pages if page.name == name for passage in page.read()]

    return read


@pytest.mark.parametrize(
    ("markup", "prose"),
    [
        (
            "**Ask** the [owner](https://x.example/a) for `a_b`.![shot](a.png)",
            "Ask the owner (https://x.example/a) for a_b. shot",
        ),
        ("See [the guide][g].\n\n[g]: https://x.example", "See the guide (https://x.example)."),
        ("One\nline.\n\n- First\n- Second\n\n> Quoted", "One line.\n\nFirst\n\nSecond\n\nQuoted"),
        ("<Note>\nUse **this** [link](/a).\n</Note>\nAfter.", "Use this link.\n\nAfter."),
        ("<Note>Use `this`.</Note>", "Use this."),
        ('<A>\n    <Step title="Sign in" n={1}>\n        Open it.\n    </Step>\n</A>', "Sign in\n\nOpen it."),
        ('<Card\n  title="a > b"\n  style={{ a: () => 1 }}\n>\n  Body\n</Card>', "a > b\n\nBody"),
        ("<Tab>\n    ```sh\n    # run\n    make <all>\n    ```\n</Tab>", "```\n# run\nmake <all>\n```"),
        ("import A from './a';\nimport {\n  B,\n} from 'b';\n\nText", "Text"),
        ("export const A = () => {\n\n  return 1;\n};\n\nText", "Text"),
        ("---\nBetween rules\n\n---\nText", "Between rules\n\nText"),
        ("---\n# title: Old\n---\nText", "Text"),
        ("A \x1b[32mgreen\x1b[0m ex\xadport\x00", "A green export"),
        ("import your data from a file", "import your data from a file"),
        ("A {/* unsaid */}b <!-- unsaid -->c\n\n<!--\n\nunsaid\n\n-->\n\n{/*\n\nunsaid */}\nD", "A b c\n\nD"),
        (":::tip Need *help*?\nAsk us.\n:::\n\n> [!NOTE]\n> Mind.", "Need help?\n\nAsk us.\n\nMind."),
        ("| Plan | Rows |\n|---|---|\n| Free | 10 |\n| Pro | |", "Plan: Free; Rows: 10\n\nPlan: Pro"),
        ("<img alt='a' src={use('a.png')} />\n<iframe src='a' />\n\nText &amp; more", "a\n\nText & more"),
        ("Send <your-key> as List<String>.", "Send <your-key> as List<String>."),
        ("Add a <script> tag.\n\n```\n</script>\n```", "Add a <script> tag.\n\n```\n</script>\n```"),
        ("<script>\n\nlet unsaid;\n\n</script>\n\nText<BR>more", "Text more"),
        ("````md\n```js\nx\n```\n````", "```\n'''js\nx\n'''\n```"),
    ],
)
@pytest.mark.parametrize("name", ["a.md", "a.mdx"])
def test_markup_does_not_reach_the_text_and_prose_is_not_lost(read, name, markup, prose):
    assert [passage.text for passage in read(name, markup)] == [prose]


def test_braces_and_indentation_mean_what_each_dialect_says(read):
    text = "Call /jobs/{id}{' now'}.\n\n    __init__"
    assert read("a.md", text)[0].text == "Call /jobs/{id}{' now'}.\n\n```\n__init__\n```"
    assert read("a.mdx", text)[0].text == "Call /jobs/{id} now.\n\ninit"


def test_each_section_links_to_its_own_heading(read):
    page = "# Exports\nIntro\n## Can't `run`?\nA\n### Roles {#who}\nB\n## Can't run?\nC\n\nОшибка\n---\nD"
    assert [(p.title, p.section, p.url, p.text) for p in read("my guide.md", page)] == [
        ("Exports", "", "my%20guide.md", "Intro"),
        ("Exports", "Can't run?", "my%20guide.md#cant-run", "A"),
        ("Exports", "Can't run? > Roles", "my%20guide.md#who", "B"),
        ("Exports", "Can't run?", "my%20guide.md#cant-run-1", "C"),
        ("Exports", "Ошибка", "my%20guide.md#%D0%BE%D1%88%D0%B8%D0%B1%D0%BA%D0%B0", "D"),
    ]


@pytest.mark.parametrize(
    ("name", "front", "path"),
    [
        ("a/b.mdx", "", "a/b"),
        ("a/index.md", "", "a"),
        ("README.md", "", ""),
        ("a/b.md", "---\nslug: /start\n---\n", "start"),
        ("a/b.md", "---\nslug: c\n---\n", "a/c"),
        ("a/b.html", "", "a/b.html"),
    ],
)
def test_links_lead_to_the_published_page(read, name, front, path):
    assert (
        read(name, f"{front}Text", url="https://x.example/docs/")[0].url == f"https://x.example/docs/{path}"
    )


@pytest.mark.parametrize(
    "saved",
    [
        "---\ntitle: 'Error: full'\n---\nText\n",
        "\ufeff---\r\ntitle: 'Error: full'\r\n---\r\nText\r\n",
        "\n--- \rTitle: Error: full\r---\rText",
        "---\n\ntitle: 'Error: full'\n\n---\nText\n",
        '+++\ntitle = "Error: full"\n+++\nText',
        "Error: full\n===\n\nText",
    ],
)
def test_a_page_reads_the_same_however_it_was_saved(read, saved):
    assert [(p.title, p.text) for p in read("A.MD", saved)] == [("Error: full", "Text")]


@pytest.mark.parametrize("front", ["draft: true", "Draft: Yes", "published: false"])
def test_a_draft_is_not_indexed(read, front):
    assert read("a.md", f"---\n{front}\n---\nText") == []
    assert read("a.md", "---\ndraft: false\n---\nText")


def test_html_keeps_the_article_and_drops_what_surrounds_it(read):
    page = """<meta charset="windows-1251"><title>Site</title><nav>Menu</nav><main><h1>Экспорт</h1>
        <p>Ask the <a href="/o">own</a>er.<script>unsaid()</script><span hidden>unsaid</span>
        <h2 id="why">Why<a class="headerlink">¶</a></h2><ul><li>One<li>Two</ul><pre>a\n  b</pre>
        <section id="how"><h2>How</h2>So</section><h2>No anchor</h2>Last</main><footer>Legal</footer>"""
    assert [(p.title, p.url, p.text) for p in read("a.html", page.encode("cp1251"))] == [
        ("Экспорт", "a.html", "Ask the owner."),
        ("Экспорт", "a.html#why", "One\n\nTwo\n\n```\na\n  b\n```"),
        ("Экспорт", "a.html#how", "So"),
        ("Экспорт", "a.html", "Last"),
    ]


def test_html_with_no_declared_charset_is_not_garbled(read):
    assert read("a.html", "<p>导出 café</p>")[0].text == "导出 café"


def test_deep_html_does_not_overflow_the_stack(read):
    assert read("a.html", "<div>" * 3000 + "Deep")[0].text == "Deep"
    with pytest.raises(Unreadable, match="200,000 tags"):
        read("a.html", "<div>" * 200_001)


def test_plain_text_is_not_taken_for_markup(read):
    [passage] = read("a.txt", "Limits\n======\nUse <b> and *\nfreely.\n \n# Two")
    assert (passage.title, passage.text) == ("Limits", "Use <b> and * freely.\n\n# Two")


@pytest.mark.parametrize("body", ["A whole sentence. " * 400, "导出失败了。" * 900, "x" * 5000])
def test_a_long_section_is_split_and_nothing_is_lost(read, body):
    texts = [passage.text for passage in read("a.md", body)]
    assert max(map(len, texts)) <= MAX_PASSAGE
    assert "".join(texts).replace(" ", "") == body.replace(" ", "")
    assert {text[-1] for text in texts} == {body.strip()[-1]}


def test_code_is_never_cut_nor_parted_from_the_sentence_that_introduces_it(read):
    code = "```\n" + "line of code\n\n" * 300 + "end\n```"
    texts = [passage.text for passage in read("a.md", f"{'Filler. ' * 180}\n\nRun this.\n\n{code}\n\nDone.")]
    assert texts[1:] == [f"Run this.\n\n{code}", "Done."]


@pytest.mark.parametrize("site", ["plausible", "triggerdev"])
def test_real_help_centres_leave_no_markup_in_their_prose(site):
    source = FolderSource(kind="folder", path=shared_data(f"docs/{site}"))
    pages = [page for page in list_folder(source, SourceFolders([source])) if isinstance(page, Listing)]
    texts = [passage.text for page in pages for passage in page.read()]
    prose = "\n".join(re.sub(r"(?s)```.*?```", "", text) for text in texts)
    assert len(prose) > 50_000
    assert re.findall(r"(?m)</[A-Z]\w+>|\]\(|:::|^import .* from|useBaseUrl|`|^#+ |\|--|=\{", prose) == []


@pytest.mark.parametrize(
    ("markup", "prose"),
    [
        ("export default settings are kept.\n\nimport 'old' files first.", None),
        ("export const max = 5;\n\nUp to {10} or {max}, not {max * 2}.", "Up to 10 or 5, not {…}."),
        ('<Faq icon="a b" items={[{q: "Why?", a: <p>It is <b>so</b>.</p>}]} />', "q: Why?; a: It is so."),
        ('<Table rows={[["Free", 5], ["Pro", 9]]} style={{a: "b"}} />', "Free; 5\n\nPro; 9"),
        ('<ParamField body="size" default="30">Rows.</ParamField>', "size (default: 30) Rows."),
        ("It costs ~~$5~~ $8, for 10<sup>6</sup> rows.", "It costs $8, for 10^6 rows."),
        (
            "1. Run:\n\n   ```sh\n   a <b>\n   ```\n2. Use `<c>` and `{d}`.",
            "Run:\n\n```\na <b>\n```\n\nUse <c> and {d}.",
        ),
        ("```mdx-code-block\n<Tabs>\n```\nText\n```mdx-code-block\n</Tabs>\n```", "Text"),
    ],
)
def test_a_passage_says_what_the_rendered_page_does(read, markup, prose):
    assert [passage.text for passage in read("a.mdx", markup)] == [prose or markup]


@pytest.mark.parametrize(
    ("name", "construct"),
    [
        ("a.md", "{%- comment -%}\nunsaid\n\n```\nunsaid\n```\n{%- endcomment -%}"),
        ("a.md", "{% if beta %}{% if a %}unsaid{% endif %} unsaid{% else %}unsaid{% endif %}"),
        ("a.md", "{{< staffnote >}}unsaid{{< /staffnote >}}"),
        ("a.md", '{% hint type="internal" %}unsaid{% endhint %}'),
        ("a.md", "{{ if .Draft }}unsaid{{ end }}"),
        ("a.md", "{{#beta}}unsaid{{/beta}}"),
        ("a.md", "{# unsaid {{ a }} unsaid #}"),
        ("a.md", "{{/* unsaid */}}"),
        ("a.md", "<%# unsaid %>"),
        ("a.md", "::::review\n:::note\nunsaid\n:::\nunsaid\n::::"),
        ("a.md", "````{note}\n```{only} team\nunsaid\n```\n````"),
        ("a.md", '!!! review "unsaid"\n\n    unsaid'),
        ("a.md", "/// review | unsaid\nunsaid\n///"),
        ("a.md", "> [!REVIEW]\n> unsaid"),
        ("a.md", "<review-note>unsaid</review-note>"),
        ("a.mdx", "<InternalNote>\n<Note>unsaid</Note>\n</InternalNote>"),
        ("a.mdx", '<Remark text="unsaid words" />'),
        ("a.mdx", "```mdx-code-block\n<Beta>\n```\nunsaid\n```mdx-code-block\n</Beta>\n```"),
        ("a.rst", ".. review:: unsaid\n\n   unsaid\n\n   .. note:: unsaid"),
        ("a.html", "<p>{% unless a %}unsaid{% endunless %}</p>"),
        ("a.txt", "{% comment %}unsaid{% endcomment %}"),
    ],
)
def test_text_inside_an_unknown_construct_is_withheld_and_counted(library, name, construct):
    library.add("help", {name: f"Before.\n\n{construct}\n\nAfter."})
    assert list(library.sync().sources[0].left_out.values()) == [1]
    assert library.found("unsaid", audience="staff") == []
    assert library.search("before")["results"][0]["text"].replace("{…}", "").split() == ["Before.", "After."]


@pytest.mark.parametrize(
    ("markup", "prose"),
    [
        ('{% tabs %}\n{% tab title="Mac" %}\nUse **brew**.\n{% endtab %}\n{% endtabs %}', "Mac\n\nUse brew."),
        ('{{< callout type="info" >}}Mind it.{{< /callout >}}', "Mind it."),
        ("Up to {{ site.most }} rows{% if pro %} a day{% endif %}.", "Up to {…} rows{…}."),
        (
            "Write `{{ a }}`:\n\n```\n{% if a %}\n```",
            "Write {{ a }}:\n\n```\n{% if a %}\n```",
        ),
        ("Call {{ endpoint }} as {{ range }} or {{< param a >}}.", "Call {…} as {…} or {…}."),
        ("::: a.module\n\nMore.\n\n<div style={{display: 'none'}}>unsaid</div>", "More."),
        ("Write {% raw %}{{ name }}{% endraw %}.", "Write {{ name }}."),
        ("{% highlight sh %}\n# run <it>\n{% endhighlight %}", "```\n# run <it>\n```"),
        ('!!! tip "Soon"\n\n    Mind it.\n\n/// note | Too\nThis.\n///', "Soon\n\nMind it.\n\nToo\n\nThis."),
        ('Shown.{ /* unsaid */ }<div class="box staff-only">unsaid</div>', "Shown."),
        ("export const A = () => (\n<p>\n\nunsaid\n\n</p>\n)\n\nShown.", "Shown."),
        ("| A | B |\n|-|-|\n| :x: | ![](i/green_check.png) |", "A: :x:; B: green_check"),
        ("Shown.\n\n{% comment %}\nnever closed", "Shown."),
        ("```{tip} Short\nMind it.\n```", "Short\n\nMind it."),
        ('See [this]({{< relref "a.md" >}}).', "See this (a.md)."),
        ('| A | B |\n|-|-|\n| <Icon icon="ban" /> | <Yes /> |', "A: ban; B: Yes"),
        (
            '| A | B |\n|-|-|\n| {{< icon "tick" >}} | <i class="fa-solid fa-xmark"></i> |',
            "A: tick; B: xmark",
        ),
    ],
)
def test_a_known_construct_shows_its_text_and_never_its_tags(read, markup, prose):
    assert [passage.text for passage in read("a.md", markup)] == [prose]


def test_an_icon_in_a_table_is_read_by_its_name(read):
    cells = (
        '<svg aria-hidden="true" class="lucide lucide-x"></svg>',
        '<img src="/i/tick.svg">',
        "<svg></svg>",
        "",
    )
    page = f"<table><tr><th>A<th>B<th>C<th>D<tr><td>{'<td>'.join(cells)}</table>"
    assert read("a.html", page)[0].text == "A: x; B: tick; C: (an icon)"


@pytest.mark.parametrize(
    "page",
    [
        '<h1>T</h1><p>Own</p><ol class="comment-list"><li>unsaid</ol><div id="comments">unsaid</div>',
        '<div class="sidebar">unsaid</div><div id="main-content"><p>Own</div><div>unsaid</div>',
        '<h1>T</h1><p>Own<div class="CommentsList_root__a1">unsaid</div><div itemprop="comment">unsaid</div>',
        "<h1>T</h1><p>Own<h2>3 Comments</h2><p>unsaid",
        "<main>unsaid<article><h1>T</h1><p>Own</article><article>unsaid</article></main>",
        '<div class="content-sidebar"><main><p>Own</p><div class="article-comments">unsaid</div></main></div>',
    ],
)
def test_menus_and_readers_comments_are_not_a_pages_text(read, page):
    assert [passage.text for passage in read("a.html", page)] == ["Own"]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ('<p class="note hidden">unsaid</p><p class="d-none">unsaid</p><p>Seen</p>', "Seen"),
        ('<a href="/a">Seen<span class="sr-only"> unsaid</span></a>', "Seen"),
        ('<p>Seen<span class="visually-hidden-focusable">unsaid</span></p>', "Seen"),
        ('<p class="hidden md:block">Seen</p><p class="d-none d-lg-flex">Too</p>', "Seen\n\nToo"),
        (
            '<p class="overflow-hidden md:hidden">Seen</p><p role="tabpanel" class="hidden">Too</p>',
            "Seen\n\nToo",
        ),
        (
            '<table><tr><th>Plan<th>SSO<tr><td>Pro<td><svg></svg><i class="sr-only">Yes</i></table>',
            "Plan: Pro; SSO: Yes",
        ),
        ('<p class="billing-related">Seen</p><section class="related-articles"><p>unsaid</section>', "Seen"),
        ("<p>Seen</p><h2>Related articles</h2><h3>unsaid</h3><p>unsaid<h2>Next</h2><p>Too", "Seen Too"),
    ],
)
def test_text_hidden_by_a_class_and_related_articles_are_left_out(read, markup, text):
    assert " ".join(passage.text for passage in read("a.html", f"<h1>Title</h1>{markup}")) == text
