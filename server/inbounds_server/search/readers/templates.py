"""Do what a site generator does to a page first: put its snippets in, and take its template constructs out.

One rule serves every dialect. A construct shows the text inside it only if every word of its name is known to mean
a frame, as in `hint` or `CodeGroup`. Any other might be a comment or a condition, so its text is withheld. Code
stays as it is written.
"""

import posixpath
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from inbounds_server.search.passages import Unreadable
from inbounds_server.search.readers import jsx

MAX_DEPTH, MAX_INCLUDES, MAX_ADDED = 10, 1000, 10_000_000
UNKNOWN = "{…}"  # stands in a sentence, so that it does not pass for a whole one

_FRAMES = frozenset(
    """abstract accordion added admonition alert answer api aside attention attribute badge banner block body box
    button callout caption card caution center changed check class code codeblock col collapse collapsible column
    compound confval container content csv cta danger data deprecated describe description detail doctest dropdown
    embed endpoint envvar epigraph error example exception expand expandable faq field figure file frame function
    glossary grid group heading highlight hint icon image img important info item kbd line link list literal math
    method notice note option pageinfo pane panel param parameter parsed procedure property question quote ref
    removed request response row rubric section seealso set sidebar sourcecode step stepper success summary tab
    tabpane table term text tile tip title tooltip topic tree update versionadded versionchanged
    versionremoved video warn warning
    bug cite done fail failure help missing tldr""".split()  # noqa: SIM905
)
_FOR_SOME_READERS = re.compile(
    r"""(?i)(?:^|\s)(?:audience|hidden|if|when|roles?|visibility)(?:=|\s*+/?$)"""
    r"""|(?:^\s*+|\s|\b(?:type|class|classname|style|variant)=)["']?(?:internal|private|staff)(?:["']|\s*+/?$)"""
)
_CODE = ("code", "code-block", "sourcecode", "doctest", "math", "highlight")
_CONDITION = re.compile(r"if\w*|unless|for|each|range|with|case")

FENCED = (
    r"^[ \t>]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?(?P<fence>`{3,}+|~{3,}+)(?P<info>[^`\n]*+)\n"
    r"(?P<inside>(?s:.*?))(?:^[ \t>]*+(?P=fence)[`~]*+[ \t]*+$|\Z)"
)
INLINE_CODE = (
    r"(?<!`)(?P<ticks>`++)(?:[^\n]|\n(?![ \t]*+(?:[-*+>#|`\n]|\d++\.))){1,1000}?(?<!`)(?P=ticks)(?!`)"
)
COMMENT = r"<!--(?s:.*?)(?:-->|\Z)|\{ ?/\*(?s:.*?)(?:\*/ ?\}|\Z)"
_KEPT = (
    rf"{INLINE_CODE}|<(?P<verbatim>pre|code|script|style)[\s>](?s:(?!<(?P=verbatim)[\s>]).)*?</(?P=verbatim)>"
    rf"|{COMMENT}"  # the readers leave it out
)
_TEMPLATES = (
    r"(?s:\{%-? *+raw *+-?%\}.*?(?:\{%-? *+endraw *+-?%\}|\Z)"
    r"|(?P<comment>\{#(?![^{}#\n]*+\}).*?(?:#\}|\Z)|\{\{-? ?/\*.*?(?:\*/ ?-?\}\}|\Z)|\{\{!--.*?(?:--\}\}|\Z)"
    r"|\{::comment\}.*?(?:\{:/\w*+\}|\Z)|(?<!\S)%%.*?%%)"
    r"|(?P<tag>\{\{++(?:(?!\{\{|```).)*?\}\}++|\{%(?:(?!\{%|```).)*?%\}|<%(?:(?!<%|```).)*?%>))"
)
_SIGNS = ("{", "<", "%", "::", "///", "!!!", "???", "[!")  # a page with none of these has no construct
_MARKDOWN = re.compile(
    rf"(?m)(?:(?=[<`{{%])|^)(?:^[ \t>]*+(?P<colons>:::++|///++(?= ?[a-z-]*+ *+(?:\||$)))(?P<container>.*)"
    r"|^(?P<indent>[ \t]*+)(?:!!! ?|\?\?\?\+? |(?P<quote>> ?\[!))(?P<directive>[\w-]++)(?P<arguments>.*)"
    r"|^(?P<remark>% .*)"
    rf"|{FENCED}|{_KEPT}|{_TEMPLATES}|{jsx.TAG.pattern})"
)
_MDX_BLOCK = re.compile(r"(?ms)^(`{3,}+)mdx-code-block *+\n(.*?)(?:^\1 *+$|\Z)")
_BODY = r"(?:\n++(?P=margin)[ \t].*)*+"  # the lines that are indented under one
_RST = re.compile(
    rf"(?m)^(?P<margin>[ \t]*+)(?:\.\. (?:code(?:-block)?|sourcecode)::.*|(?!\.\. ).*::$){_BODY}"
    rf"|^(?P<indent>[ \t]*+)\.\. ++(?P<directive>[\w:.-]+?) ?::(?P<arguments>.*)|{_KEPT}|{_TEMPLATES}"
)
_OTHER = re.compile(f"{_KEPT}|{_TEMPLATES}")
_TAG = re.compile(r"(?s)[{<%#^~=\s-]*+(?P<end>/\s*+|end-?)?(?P<name>[\w.-]*+)(?P<arguments>.*?)[-~>%}]{2,5}$")
_VALUE = re.compile(r"<%=|\{\{++(?![<%#^/]|-?\s*+(?:(?:if|range|with)\s++[^\s}|]|end[\s-]*+\}))")
_LABEL = re.compile(r"""\b(?:aria-label|label|title|summary|caption|header|alt|icon|name)=["']([^"'\n]*+)""")
_RAW = re.compile(r"\{%-? *+(?:end)?raw *+-?%\}")
_LINE_END = re.compile(r"[ \t]*+(?:\n|\Z)")
_QUOTED = re.compile(r"""["']([^"'\n]*+)""")


@dataclass
class _Construct:
    name: str
    arguments: str
    end: int  # of its closing tag, if it has one
    is_closing: bool = False
    is_whole: bool = False  # its end is known

    @property
    def is_frame(self) -> bool:
        if self.name == "only":
            return bool(re.fullmatch(r"\s*+(?:(?:\w++ or )*html(?: or \w++)*|not latex)\s*+", self.arguments))
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+", self.name)]
        is_known = all(word in _FRAMES or word.removesuffix("s") in _FRAMES for word in words)
        return bool(words) and is_known and not _FOR_SOME_READERS.search(self.arguments)


def _without_mdx_fences(page: str) -> str:
    """Remove the fences that Docusaurus puts around a page's own tags to keep them from translators."""
    return _MDX_BLOCK.sub(r"\2", page) if "mdx-" in page else page


def without_templates(page: str, kind: str, depth: int = 0) -> tuple[str, int]:
    """Return the page, and how many constructs were withheld. `kind` is `markdown`, `rst` or any other."""
    page = _without_mdx_fences(page)
    if not any(sign in page for sign in _SIGNS):
        return page, 0
    found = list({"markdown": _MARKDOWN, "rst": _RST}.get(kind, _OTHER).finditer(page))
    out, at, withheld = [], 0, 0
    for match, construct in zip(found, _constructs(page, found), strict=True):
        start, groups = match.start(), match.groupdict()
        if start < at:
            continue
        before = page[max(start - 500, 0) : start]
        out.append(page[at:start])
        at = match.end()
        if construct is None:
            is_comment = match.lastgroup in ("comment", "remark")
            withheld += is_comment
            out.append("" if is_comment else _RAW.sub("", match[0]))
        elif (shown := _shown(match, construct, before)) is None or depth > MAX_DEPTH:
            at, withheld = construct.end, withheld + (not construct.is_closing)
            if groups.get("directive"):  # it holds the lines that are quoted with it, or indented under it
                after = r"(?![ \t]*+>)" if groups.get("quote") else rf"[ \t]{{0,{len(groups['indent'])}}}\S"
                at = outside.start() if (outside := re.compile(f"\n{after}").search(page, at)) else len(page)
            is_alone = not before.rpartition("\n")[2].strip() and _LINE_END.match(page, at)
            out.append("" if is_alone or construct.name == "comment" else UNKNOWN)
        elif groups.get("fence") and construct.name not in _CODE:
            inside, more = without_templates(groups["inside"], kind, depth + 1)
            out.append(f"\n{shown}\n\n{inside}")
            withheld += more
        else:
            out.append(shown)
    return "".join([*out, page[at:]]), withheld


def _shown(match: re.Match[str], construct: _Construct, before: str) -> str | None:
    """Return what stands for a construct's own tag, or None if it is withheld with all that is inside it."""
    arguments, is_component = construct.arguments, match[0][0] == "<" and not match["tag"]
    label = _LABEL.search(arguments)
    if match["tag"] and before.endswith("]("):  # a link's address
        path = re.search(r"[\w./-]{1,300}\.md\b(?:#[\w-]++)?", arguments[:500])
        return path[0] if path else ""
    if not (construct.is_whole or construct.is_closing):
        is_cell = "|" in before.rpartition("\n")[2] or before.rfind("<td") > before.rfind("</td")
        is_icon = "icon" in construct.name.lower() or (is_component and match["empty"] and not arguments)
        if is_cell and is_icon:  # a tick or a cross is all that the cell says
            named = label or _QUOTED.search(arguments)
            return named[1] if named else construct.name
        if is_component and not any(jsx.shown_by(match, {})) and "{" not in arguments:
            return match[0]  # it holds no text, or is text itself, as in List<String>
        if match["tag"] and not label:  # it stands for a value
            return None
    if not construct.is_frame:
        return None
    if match["tag"]:
        return "\n~~~~\n" if construct.name == "highlight" else f"\n\n{label[1]}\n\n" if label else " "
    return arguments if match.groupdict().get("fence") and construct.name not in _CODE else match[0]


def _constructs(page: str, found: list[re.Match[str]]) -> list[_Construct | None]:
    """Parse each match, and join opening tags to their closing ones."""
    constructs = list(map(_parse, found))
    closed = {_key(name) for name in re.findall(r"[{<]%?[-<]?\s*+(?:/|end-?)([\w.-]++)[\s>%-]*+[}%]", page)}
    opened: defaultdict[str, list[tuple[_Construct, bool]]] = defaultdict(list)
    for match, construct in zip(found, constructs, strict=True):
        if construct is None or construct.is_whole or re.search(r"/\s*+[>%}]++$", match[0][-9:]):
            continue
        is_tag = bool(match["tag"])
        key = _key(construct.name) if is_tag else "<" + construct.name if match[0][0] == "<" else ":::"
        if not construct.is_closing:
            opened[key].append((construct, key == ":::" or (is_tag and key in {"if", "comment"} | closed)))
        elif opened[key]:
            first = opened[key].pop()[0]
            first.end, first.is_whole = construct.end, True
    for construct, needs_closing in (entry for entries in opened.values() for entry in entries):
        if needs_closing:  # where it ends is not known, so nothing after it is safe
            construct.end, construct.is_whole = len(page), True
    return constructs


def _key(name: str) -> str:
    """Return the name that pairs a tag with its closing one, which may be `endif`, `/each` or `end`."""
    return "if" if not name or _CONDITION.fullmatch(name) else name


def _parse(match: re.Match[str]) -> _Construct | None:
    groups, end = match.groupdict(), match.end()
    if groups["tag"] and _VALUE.match(groups["tag"]):
        return _Construct("", "", end, is_whole=True)
    if groups["tag"] and (tag := _TAG.match(groups["tag"])):
        return _Construct(tag["name"] or ("" if tag["end"] else "?"), tag["arguments"], end, bool(tag["end"]))
    if jsx.is_component(groups.get("name") or ""):
        return _Construct(groups["name"], groups["attributes"], end, bool(groups["end"]))
    if groups.get("colons"):
        name, arguments = re.findall(r"[\s{.]*+([\w-]*+)\}?(.*)", groups["container"])[0]
        if not groups["container"].strip():
            return _Construct("box", "", end, is_closing=True)
        return _Construct(name, arguments, end, is_whole=arguments.startswith("."))  # as `::: a.module` is
    if directive := re.match(r"\{([\w:-]++)\}(.*)", groups.get("info") or ""):
        return _Construct(directive[1].rpartition(":")[2], directive[2], end, is_whole=True)
    if groups.get("directive"):
        name = groups["directive"]  # one of a domain, such as http:get, describes part of an API
        return _Construct("api" if ":" in name else name, groups["arguments"], end, is_whole=True)
    return None


_SIGN_OF_INCLUDE = re.compile(r"""include(?:::|\}|(?:-markdown)?\s++["'])|-8<-|\{!|<Snippet|\.mdx?["']""")
_IMPORT = r"""^import\s++(?P<as>\w++)?[\s,]*+(?P<named>\{[^{}]*+\})?\s*+from\s*+["'](?P<path>[^"'\n]+\.mdx?)["'];?"""
_PROP = re.compile(r"\{(?:props\.)?(\w++)\}")
_EXPORT = re.compile(r"(?m)^export const \w++ *+=.*(?:\n.++)*+")
_INCLUDES = [
    re.compile(rf"(?m)(?P<margin>^[ \t]*+)?{pattern}")
    for pattern in (
        r"\.\. (?P<literal>literal)?include:: *+(?P<paths>\S++) *+(?P<options>(?:\n[ \t]++:.*)*+)",  # Sphinx
        r"[`:]{3,9}+\{(?P<literal>literal)?include\} *+(?P<paths>\S++) *+"  # MyST
        r"(?P<options>(?:\n[ \t]*+:\w.*)*+)\s*+[`:]{3,}+",
        r"""(?<!\S)-{1,9}8<-+[ \t]*+\n(?P<paths>(?:.*\n){1,100}?)[ \t]*+-+8<-+[ \t]*+$""",  # MkDocs
        r"""(?<!\S)-{1,9}8<-+[ \t]*+["'](?P<paths>[^"'\n]++)["'][ \t]*+$""",
        r"""\{%-?\s*+include(?:-markdown)?\s++["'](?P<paths>[^"'\n]++)["'](?P<options>[^{}%]*+)%\}""",
        r"\{! *+(?P<paths>[^\s!{}]++) *+!\}",
    )
]
_OPTION = re.compile(
    r""":([\w-]++): *+["']?(.*?)["']?$|\b(start|end)=["'](.{0,200}?)["'](?!\S)""", re.MULTILINE
)
_IMPORT_OR_TAG = re.compile(rf"(?m){FENCED}|`[^`\n]*+`|{_IMPORT}|{jsx.TAG.pattern}")
_SECTION_MARK = re.compile(r"(?m)^.{0,80}?-8<-+ *+\[ *+(?:start|end) *+:.*\n?")


class Includes:
    """The snippets of one page. Only `read` reaches a file, so it alone decides what a page may include."""

    def __init__(self, read: Callable[[str], str | None], folder_name: str) -> None:
        self._read, self._folder_name = read, folder_name
        self.used: list[str] = []
        self.missing: list[str] = []
        self._added = 0

    def expand(self, text: str, *trail: str) -> str:
        """Replace each include with its snippet. `trail` names the page and the snippets that led here."""
        if not _SIGN_OF_INCLUDE.search(text):  # the patterns below are far slower
            return text
        is_rst = trail[0].lower().endswith(".rst")
        for pattern in _INCLUDES[:1] if is_rst else _INCLUDES[1:]:
            text = pattern.sub(lambda found: self._include(found, trail, is_rst), text)
        return text if is_rst else self._imports(text, trail)

    def _snippet(self, path: str, trail: tuple[str, ...], options: Mapping[str, str] = {}) -> str:
        # Generators also take paths from the folder, or from the project around it.
        inside = path.partition(f"{self._folder_name}/")[2]
        for candidate in (posixpath.join(posixpath.dirname(trail[-1]), path), path.lstrip("/"), inside):
            name = posixpath.normpath(candidate)
            if name not in trail and (text := self._read(name)) is not None:
                self.used.append(name)
                self._charge(text)
                if len(self.used) > MAX_INCLUDES or len(trail) > MAX_DEPTH:
                    raise Unreadable(f"it includes over {MAX_INCLUDES:,} files, or over {MAX_DEPTH} deep")
                return self.expand(_part(text, options), *trail, name).strip("\n")
        self.missing.append(path)
        return ""

    def _charge(self, text: str) -> str:
        self._added += len(text)
        if self._added > MAX_ADDED:
            raise Unreadable(f"its includes add over {MAX_ADDED:,} characters")
        return text

    def _include(self, found: re.Match[str], trail: tuple[str, ...], is_rst: bool) -> str:
        groups = found.groupdict("")
        options = {a or c: (b or d).strip() for a, b, c, d in _OPTION.findall(groups.get("options", ""))}
        paths = [line.strip().partition(":") for line in groups["paths"].splitlines()]
        text = "\n\n".join(
            self._snippet(path, trail, options | {"part": part})
            for path, _, part in paths
            if path[:1] not in ";"
        )
        if groups.get("literal") or options.keys() & {"literal", "code"}:
            text = f"::\n\n{textwrap.indent(text, '   ')}" if is_rst else f"~~~~\n{text}\n~~~~"
        return textwrap.indent(text + "\n" * ("literal" in groups), groups["margin"][:40])

    def _imports(self, text: str, trail: tuple[str, ...]) -> str:
        components: dict[str, str] = {}

        def replace(found: re.Match[str]) -> str:
            if found["path"]:
                snippet = components[found["as"] or ""] = self._snippet(found["path"], trail)
                return "\n\n".join(_EXPORT.findall(snippet)) if found["named"] else ""
            props = {key: jsx.value_of(value, {}) for key, value in jsx.attributes(found).items()}
            if found["name"] == "Snippet" and props.get("file"):
                components["Snippet"] = self._snippet(f"/snippets/{props['file']}", trail)
            if found["name"] not in components or found["end"]:
                return found[0]
            snippet = _PROP.sub(
                lambda prop: self._charge(props.get(prop[1]) or prop[0]), components[found["name"]]
            )
            return self._charge(f"\n\n{snippet}\n\n" if "\n" in snippet else snippet)

        return _IMPORT_OR_TAG.sub(replace, _without_mdx_fences(text))


def _part(text: str, options: Mapping[str, str]) -> str:
    """Return the part of a file that an include asks for, or nothing if its options are unsupported."""
    part = options.get("part", "")
    if options.keys() & {"pyobject", "start-at", "end-at", "diff"}:
        return ""
    if part[:1].isalpha():
        text = text.partition(f"[start:{part}]")[2].partition("\n")[2]
        text, part = text.partition(f"[end:{part}]")[0].rpartition("\n")[0], ""
    ends = (re.fullmatch(r"-?\d{1,9}", options.get(key, "")) for key in ("start-line", "end-line"))
    text = "\n".join(text.split("\n")[slice(*(end and int(end[0]) for end in ends))])
    if start := options.get("start-after") or options.get("start"):
        text = text.partition(start)[2]
    if end := options.get("end-before") or options.get("end"):
        text = text.partition(end)[0]
    # Sphinx writes lines as `1-3,7,9-`. MkDocs writes `1:3`, and there a number alone runs to the end.
    if ranges := re.findall(r"(?=[\d:-])(\d{0,9})([:-]?)(\d{0,9})", part or options.get("lines", ""))[:20]:
        lines = text.split("\n")
        spans = ((int(a or 1), int(b or (len(lines) if dash or part else a))) for a, dash, b in ranges)
        text = "\n".join(line for first, last in spans for line in lines[max(first - 1, 0) : last])
    return _SECTION_MARK.sub("", text) if "-8<-" in text else text
