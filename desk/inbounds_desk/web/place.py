"""A person's place in the queue. Every address and form of a task carries it, so that no step loses it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlencode


@dataclass(frozen=True)
class Place:
    view: str = "open"
    workspace: str = ""
    search: str = ""
    oldest_first: bool = False
    before: int | None = None  # a page lies before or after a task's number
    after: int | None = None
    row: int | None = None  # the task that they come back from

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        given = {name: value[:200].replace("\0", "").strip() for name, value in query.items()}
        search = given.get("q", "")
        return cls(
            given.get("view") or _usual_view(search),
            given.get("workspace", ""),
            search,
            given.get("order") == "oldest",
            *(whole_number(given.get(name)) for name in ("before", "after", "row")),
        )

    def address(self, path: str = "/", **changes: object) -> str:
        query = {
            "view": self.view,
            "workspace": self.workspace,
            "q": self.search,
            "order": self.oldest_first and "oldest",
            "before": self.before,
            "after": self.after,
            **changes,
        }
        if query["view"] == _usual_view(self.search):
            del query["view"]
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{path}?{given}" if given else path


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 18 else None


def _usual_view(search: str) -> str:
    return "all" if search else "open"
