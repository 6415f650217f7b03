"""Put snippets into the pages that use them, as MDX, MkDocs and Sphinx each do."""

import posixpath
import re
import textwrap
from collections.abc import Callable, Mapping

from inbounds_server.search.passages import Unreadable
from inbounds_server.search.readers import jsx
from inbounds_server.search.readers.templates import FENCED, without_mdx_fences

MAX_DEPTH, MAX_INCLUDES, MAX_ADDED = 10, 1000, 10_000_000

_SIGNS = ("-8<-", "include", "{!", "<Snippet", "import")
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
        if not any(sign in text for sign in _SIGNS):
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

        return _IMPORT_OR_TAG.sub(replace, without_mdx_fences(text))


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
