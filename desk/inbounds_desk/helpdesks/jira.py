"""Read and post to Jira Service Management in the cloud. Only its service desk API can post privately."""

import math
import time
from collections.abc import AsyncGenerator

from inbounds_common.settings import reveal
from inbounds_desk.helpdesks.vendor import MOST_POSTS, Change, Final, Note, Vendor, basic_login, seconds_of
from inbounds_desk.tickets.conversation import Conversation, File, Post, Role, time_in
from inbounds_desk.tickets.incoming import PassedOver
from inbounds_desk.tickets.records import Fields

_ORGANIZATIONS = "com.atlassian.servicedesk:sd-customer-organizations"
_PARTICIPANTS = "com.atlassian.servicedesk:sd-request-participants"
_BLOCKS = ("paragraph", "heading", "codeBlock", "hardBreak")


class Jira(Vendor):
    name, missing = "Jira", "errorMessage"
    file_paths = r"/rest/api/\d/attachment/content/"

    def credentials(self) -> dict[str, str]:
        return basic_login(reveal(self.settings.user or ""), self.token)

    async def changed_since(self, since: float) -> AsyncGenerator[Change, None]:
        # Jira takes a wrong token for a visitor, whose search finds nothing and succeeds.
        await self.ask("GET", "/rest/api/3/myself")
        # A date would be read in the account's own time zone.
        minutes = math.ceil((time.time() - since) / 60) + 1
        jql = f'projectType = service_desk AND updated >= "-{minutes}m" ORDER BY updated DESC'
        query = {"jql": jql, "fields": "updated", "maxResults": "100"}
        while True:
            page = await self.ask("GET", "/rest/api/3/search/jql", params=query)
            for issue in page.children("issues"):
                yield issue.text("key"), seconds_of(issue.child("fields").text("updated"))
            if not (token := page.text("nextPageToken")):
                return
            query["nextPageToken"] = token

    async def fetch(self, ticket: str) -> Conversation:
        issue = await self.ask("GET", f"/rest/api/3/issue/{ticket}", params={"expand": "schema"})
        fields, comments = issue.child("fields"), await self._comments(ticket)
        if fields.child("project").text("projectTypeKey") not in ("", "service_desk"):
            raise Final("It is not in a service project.")
        reporter = fields.child("reporter")
        customers = {one.text("accountId") for one in (reporter, *_custom(issue, _PARTICIPANTS))} - {""}
        # Files belong to the issue, and one from an agent may be internal.
        files = [
            File(file.text("filename"), file.text("content"))
            for file in fields.children("attachment")
            if file.child("author").text("accountType") == "customer"
        ]
        description = _text(fields.child("description")) or fields.text("summary")
        posts = [Post("Customer", description, "description", files, sent_at=time_in(fields))]
        posts += [_post(comment, customers) for comment in comments]
        # Shared with several organisations, it has a name that no lookup knows, so a person picks.
        organization = "+".join(sorted(one.text("id") for one in _custom(issue, _ORGANIZATIONS)))
        # A customer's comment does not reopen a request.
        asked = max(seconds_of(post.sent_at) or 0 for post in posts if post.role == "Customer")
        return Conversation(
            fields.text("summary"),
            posts,
            [organization] if organization else [],
            f"{reporter.text('displayName')} <{reporter.text('emailAddress')}>",
            fields,
            solved=(seconds_of(fields.text("resolutiondate")) or 0) > asked,
        )

    async def post_note(self, ticket: str, note: Note) -> bool | None:
        blocks = note.blocks(r"(?i)\{(?=noformat)")
        text = "\n".join(f"{{noformat}}\n{block}\n{{noformat}}" for block in blocks)
        comment = {"body": text, "public": False}
        answer = await self.ask("POST", f"/rest/servicedeskapi/request/{ticket}/comment", json=comment)
        return None if (public := answer.flag("public")) is None else not public

    def ticket_in(self, event: Fields) -> str:
        if not event.has("issue"):
            raise PassedOver("It is not about an issue.")
        return event.child("issue").text("key")

    async def _comments(self, ticket: str) -> list[Fields]:
        comments: list[Fields] = []
        while len(comments) <= MOST_POSTS:
            query = {"orderBy": "-created", "startAt": len(comments), "maxResults": 100}
            page = await self.ask("GET", f"/rest/api/3/issue/{ticket}/comment", params=query)
            comments += page.children("comments")
            if not page.children("comments") or len(comments) >= int(page.text("total") or 0):
                break
        return comments[::-1]


def _custom(issue: Fields, kind: str) -> list[Fields]:
    """The values of a field whose name differs from site to site."""
    schema = issue.child("schema")
    names = [name for name in schema.raw if schema.child(name).text("custom") == kind]
    return [value for name in names for value in issue.child("fields").children(name)]


def _post(comment: Fields, customers: set[str]) -> Post:
    author = comment.child("author")
    role: Role = "Support"
    if not comment.flag("jsdPublic") or comment.child("visibility").raw:
        role = "Note"
    elif author.text("accountType") == "customer" or author.text("accountId") in customers:
        role = "Customer"
    automatic = author.text("accountType") == "app"
    return Post(role, _text(comment.child("body")), comment.text("id"), (), automatic, time_in(comment))


def _text(node: Fields) -> str:
    """The words and links in one of Atlassian's JSON documents."""
    words = str(node.get("text") or node.child("attrs").text("text", "url"))
    links = {mark.child("attrs").text("href") for mark in node.children("marks")} - {"", words}
    inner = "".join(map(_text, node.children("content")))
    text = words + "".join(f" ({link})" for link in links) + inner + "\n" * (node.text("type") in _BLOCKS)
    return text.strip() if node.text("type") == "doc" else text
