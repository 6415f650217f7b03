"""Decide whether a network rule allows a URL, and which URL is then sent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from inbounds_client.settings.sandbox import WORKSPACE, NetworkRule
from inbounds_common.text import normalize


@dataclass(frozen=True)
class Route:
    rule: NetworkRule
    url: str
    """Rebuilt from the parts that were checked, so the host cannot read it another way."""


@dataclass(frozen=True)
class Refusal:
    reason: str


def find_route(url: str, rules: Sequence[NetworkRule], workspace: str) -> Route | Refusal:
    try:
        asked = urlsplit(url)
        address = (asked.hostname, asked.port)
        segments = [unquote(part, errors="strict") for part in asked.path.split("/")[1:]]
        parameters = parse_qsl(asked.query, keep_blank_values=True, errors="strict")
    except ValueError:
        return Refusal("the URL is malformed")
    named = segments[:-1] if segments[-1:] == [""] else segments
    if not all(map(_is_plain, named)):
        return Refusal("the path has an empty or dot segment, or an encoded separator")
    # Workspace rules first, so that no other rule can turn a denial into an ordinary reply.
    for rule in sorted(rules, key=lambda rule: (not rule.per_workspace, -len(rule.url))):
        allowed = urlsplit(rule.url)
        prefix = [unquote(part).replace(WORKSPACE, workspace) for part in allowed.path.split("/") if part]
        if address != (allowed.hostname, allowed.port) or segments[: len(prefix)] != prefix:
            continue
        if rule.limits_query and any(name not in rule.query for name, _ in parameters):
            return Refusal(f"the query may hold only these parameters: {', '.join(rule.query) or 'none'}")
        path = "".join(f"/{quote(segment, safe=':@,=+')}" for segment in segments)
        query = f"?{urlencode(parameters, quote_via=quote)}" if parameters else ""
        return Route(rule, f"{allowed.scheme}://{allowed.netloc}{path}{query}")
    return Refusal("no rule allows this skill that URL")


def _is_plain(segment: str) -> bool:
    """Whether no server could take a path segment for `..` or `/`. Servers differ in that."""
    folded = normalize("NFKC", segment)
    return bool(folded.strip(". ")) and not re.search(r"[/\\%;?#\x00-\x1f\x7f]", folded)
