"""Read reStructuredText through docutils' HTML. Sphinx is not run, so its additions are plain text."""

import re
from collections.abc import Sequence
from typing import Any

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers.rst import Directive, directives, roles
from docutils.parsers.rst.languages import en
from docutils.statemachine import StringList
from docutils.utils import unescape

from inbounds_server.search.passages import Document, Unreadable
from inbounds_server.search.readers.html import Links, blocks_of

MAX_CHARACTERS = 1_000_000

_SETTINGS = {
    "_disable_config": True,
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "stylesheet_path": [],
    "report_level": 5,
    "halt_level": 5,
    "doctitle_xform": False,
    "initial_header_level": 1,
    "auto_id_prefix": "id",  # as Sphinx has it
    "syntax_highlight": "none",
    "math_output": "LaTeX",
}
_CODE = ("code", "code-block", "sourcecode", "doctest")
_PICTURES = ("image", "figure")  # docutils' own can open the file
_LABELS = {
    "versionadded": "Added in version ",
    "versionchanged": "Changed in version ",
    "versionremoved": "Removed in version ",
    "deprecated": "Deprecated since version ",
}


def read_rst(text: str, links: Links) -> Document:
    if len(text) > MAX_CHARACTERS or re.search("[^\n]{10000}", max(text.split("\n"), key=len)):
        raise Unreadable(f"it has over {MAX_CHARACTERS:,} characters, or a line of 10,000; split it")
    for name in {name.lower() for name in re.findall(r"\.\. ++([\w:.-]{1,50}?) ?::", text)}:
        if name not in en.directives or name in (*_CODE, *_PICTURES):
            directives.register_directive(name, _Plain)
    for name in {
        name.lower() for name in re.findall(r"(?<![\w:]):([\w:.+-]{1,50}):`", text)
    } - en.roles.keys():
        roles.register_local_role(name, _plain_role)
    try:
        parts = publish_parts(text, writer="html5", settings_overrides=_SETTINGS)
    except Exception as error:  # docutils raises all kinds of errors for odd input
        raise Unreadable(f"docutils cannot read it ({type(error).__name__})") from None
    return Document(blocks_of(parts["body"], links))


class _Plain(Directive):
    """A directive that is shown as its first line, then its content."""

    optional_arguments, final_argument_whitespace, has_content = 1, True, True

    def run(self) -> Sequence[nodes.Node]:
        name, lines = self.name.lower(), "".join(self.arguments).split("\n")
        label = " ".join(line for line in lines if not re.match(r":[\w-]+:(?!`)", line))
        if name in _CODE:
            return [nodes.literal_block(text="\n".join(self.content))]
        if name in (*_PICTURES, "only", "glossary"):
            label = " ".join(line.removeprefix(":alt:") for line in lines if line.startswith(":alt:"))
        holder = nodes.container()
        self.state.nested_parse(
            StringList([(_LABELS.get(name, "") + label).strip().replace("*", r"\*")]),
            self.content_offset,
            holder,
        )
        self.state.nested_parse(self.content, self.content_offset, holder)
        return [holder]


def _plain_role(name: str, raw: str, text: str, *rest: Any, **options: Any) -> tuple[list[Any], list[Any]]:
    words, _, target = (
        unescape(text).removesuffix(">").rpartition(" <") if text.endswith(">") else ("", "", unescape(text))
    )
    shown = words or (target.rpartition(".")[2] if target.startswith("~") else target.lstrip("!"))
    return [nodes.reference(text=shown, refuri=f"{target}.rst") if name == "doc" else nodes.Text(shown)], []
