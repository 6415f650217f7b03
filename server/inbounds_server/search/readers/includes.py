"""Putting snippets into the pages that use them, as MDX, MkDocs and Sphinx each do."""

import posixpath
import re
import textwrap
from collections.abc import Callable

from inbounds_server.search.passages import Unreadable
from inbounds_server.search.readers import jsx

MAX_DEPTH, MAX_INCLUDES, MAX_ADDED = 10, 1000, 10_000_000

_SIGNS = ("-8<-", "include", "{!", "<Snippet", "import")
_FENCED = re.compile(
    r"(?ms)(^[ \t]*+(`{3,}+(?!mdx-code-block)|~{3,}+)[^`\n]*+\n.*?(?:^[ \t]*+\2[`~]*+[ \t]*+$|\Z))"
)
_IMPORT = re.compile(r"""(?m)^import\s++(\w++)?[\s,]*+(\{[^{}]*+\})?\s*+from\s*+["']([^"'\n]+\.mdx?)["'];?""")
_EXPORT = re.compile(r"(?m)^export const \w++ *+=.*(?:\n.++)*+")
_SCISSORS = re.compile(
    r"""(?m)^([ \t]*+)-+8<-+[ \t]*+(?:["']([^"'\n]++)["'][ \t]*+$"""
    r"""|\n((?:.*\n){1,100}?)[ \t]*+-+8<-+[ \t]*+$)"""
)
_TEMPLATE = re.compile(
    r"""(?m)(^[ \t]*+)?(?:\{%-?\s*+include(?:-markdown)?\s++["']([^"'\n]++)["']([^{}%]*+)%\}"""
    r"""|\{! *+([^\s!{}]++) *+!\})"""
)
_RST = re.compile(r"(?m)^([ \t]*+)\.\. (literal)?include:: *+(\S++) *+((?:\n[ \t]++:.*)*+)")
_MYST = re.compile(
    r"(?m)^([ \t]*+)(?:`{3,}+|:{3,}+)\{(literal)?include\} *+(\S++) *+((?:\n[ \t]*+:\w.*)*+)\s*+(?:`{3,}+|:{3,}+)"
)
_SECTION_MARK = re.compile(r"(?m)^.{0,80}?-8<-+ *+\[ *+(?:start|end) *+:.*\n?")


class Includes:
    """The snippets of one page. Only `read` reaches a file, so it alone decides what a page may include."""

    def __init__(self, read: Callable[[str], str | None], folder_name: str) -> None:
        self._read, self._folder_name = read, folder_name
        self.used: list[str] = []
        self.missing: list[str] = []
        self._added = 0

    def expand(self, text: str, *trail: str) -> str:
        """`trail` is the page's name, then that of each snippet on the way to this text."""
        if not any(sign in text for sign in _SIGNS):
            return text
        if trail[0].lower().endswith(".rst"):
            return _RST.sub(lambda found: self._directive(found, trail), text)
        text = _SCISSORS.sub(lambda found: self._scissors(found, trail), text)
        text = _MYST.sub(lambda found: self._directive(found, trail), text)
        text = _TEMPLATE.sub(lambda found: self._template(found, trail), text)
        return self._imports(text, trail)

    def _snippet(self, path: str, trail: tuple[str, ...], part: Callable[[str], str] = str) -> str | None:
        # Generators also take paths from the folder, or from the project around it.
        inside = path.partition(f"{self._folder_name}/")[2]
        for candidate in (posixpath.join(posixpath.dirname(trail[-1]), path), path.lstrip("/"), inside):
            name = posixpath.normpath(candidate)
            if name not in trail and (text := self._read(name)) is not None:
                self.used.append(name)
                self._charge(text)
                if len(self.used) > MAX_INCLUDES or len(trail) > MAX_DEPTH:
                    raise Unreadable(f"it includes over {MAX_INCLUDES:,} files, or over {MAX_DEPTH} deep")
                return self.expand(part(text), *trail, name).strip("\n")
        self.missing.append(path)
        return None

    def _charge(self, text: str) -> str:
        self._added += len(text)
        if self._added > MAX_ADDED:
            raise Unreadable(f"its includes add over {MAX_ADDED:,} characters")
        return text

    def _scissors(self, found: re.Match[str], trail: tuple[str, ...]) -> str:
        def one(path: str, _: str, part: str) -> str:
            return (
                self._snippet(path, trail, lambda text: _SECTION_MARK.sub("", _snippet_part(text, part)))
                or ""
            )

        paths = [found[2]] if found[2] else [line.strip() for line in found[3].splitlines()]
        return _indented(
            "\n\n".join(one(*path.partition(":")) for path in paths if path and path[0] != ";"), found[1]
        )

    def _template(self, found: re.Match[str], trail: tuple[str, ...]) -> str:
        marks = {
            key: value
            for key, _, value in re.findall(r"""\b(start|end)=(["'])(.{0,200}?)\2""", found[3] or "")
        }
        text = self._snippet(
            found[2] or found[4], trail, lambda text: _between(text, marks.get("start"), marks.get("end"))
        )
        return _indented(text or "", found[1] or "")

    def _directive(self, found: re.Match[str], trail: tuple[str, ...]) -> str:
        options = {key: value.strip().strip("\"'") for key, value in re.findall(r":([\w-]++):(.*)", found[4])}
        text = self._snippet(found[3], trail, lambda text: _directive_part(text, options)) or ""
        if found[2] or "literal" in options or "code" in options:
            text = f"::\n\n{textwrap.indent(text, '   ')}" if found.re is _RST else f"~~~~\n{text}\n~~~~"
        return _indented(f"{text}\n", found[1])

    def _imports(self, text: str, trail: tuple[str, ...]) -> str:
        components: dict[str, str] = {}

        def imported(found: re.Match[str]) -> str:
            snippet = self._snippet(found[3], trail) or ""
            components[found[1]] = snippet
            return "\n\n".join(_EXPORT.findall(snippet)) if found[2] else ""

        def used(tag: re.Match[str]) -> str:
            props = {key: jsx.value_of(value, {}) for key, value in jsx.attributes(tag).items()}
            if tag["name"] == "Snippet" and props.get("file"):
                components["Snippet"] = self._snippet(f"/snippets/{props['file']}", trail) or ""
            if not tag["name"] or tag["name"] not in components or tag["end"]:
                return tag[0]
            snippet = re.sub(
                r"\{(?:props\.)?(\w++)\}",
                lambda prop: self._charge(props.get(prop[1]) or prop[0]),
                components[tag["name"]],
            )
            return self._charge(f"\n\n{snippet}\n\n" if "\n" in snippet else snippet)

        pieces = _FENCED.split(text)  # prose, code, the code's fence, prose…
        prose = [_IMPORT.sub(imported, piece) for piece in pieces[::3]]
        pieces[::3] = [re.sub(rf"`[^`\n]*+`|{jsx.TAG.pattern}", used, piece) for piece in prose]
        del pieces[2::3]
        return "".join(pieces)


def _indented(text: str, margin: str) -> str:
    return textwrap.indent(text, margin[:40])


def _between(text: str, start: str | None, end: str | None) -> str:
    text = text.partition(start)[2] if start else text
    return text.partition(end)[0] if end else text


def _lines(text: str, ranges: str, dash: str) -> str:
    """Ranges such as `1-3,7,9-`, which count from 1."""
    lines, chosen = text.split("\n"), []
    for first, is_range, last in re.findall(rf"(?=[\d{dash}])(\d{{0,9}})({dash}?)(\d{{0,9}})", ranges)[:20]:
        # In MkDocs, a number alone runs to the end.
        chosen += lines[
            max(int(first or 1) - 1, 0) : int(last)
            if last
            else None
            if is_range or dash == ":"
            else int(first)
        ]
    return "\n".join(chosen)


def _snippet_part(text: str, part: str) -> str:
    if not part[:1].isalpha():
        return _lines(text, part, ":") if part else text
    return _between(text, f"[start:{part}]", f"[end:{part}]").partition("\n")[2].rpartition("\n")[0]


def _directive_part(text: str, options: dict[str, str]) -> str:
    """An option that is not followed here gives nothing, since the rest of the file is not on the page."""
    if options.keys() & {"pyobject", "start-at", "end-at", "diff"}:
        return ""
    first, last = (
        int(options[key]) if re.fullmatch(r"-?\d{1,9}", options.get(key, "")) else None
        for key in ("start-line", "end-line")
    )
    text = _between(
        "\n".join(text.split("\n")[first:last]), options.get("start-after"), options.get("end-before")
    )
    return _lines(text, options["lines"], "-") if "lines" in options else text
