"""A ticket's messages, whether they came from a file or from a help desk, and the ticket that they make."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_desk.tickets.fields import Fields, listing
from inbounds_desk.tickets.incoming import BadInput
from inbounds_desk.tickets.quotes import split_history
from inbounds_desk.tickets.text import make_ticket, paragraphs

Role = Literal["Customer", "Support", "Note"]


@dataclass(frozen=True)
class Post:
    """One message of a conversation."""

    role: Role
    """`Support` is a reply that the customer can see. All else that staff wrote is a `Note`."""
    text: str
    id: str = ""
    files: Sequence[tuple[str, str]] = ()
    """The name and the address of each attachment."""
    automatic: bool = False
    """A program wrote it, so it neither asks nor answers anything."""
    sent_at: str = ""
    """In ISO 8601."""


@dataclass(frozen=True)
class Conversation:
    subject: str
    posts: Sequence[Post]
    """The oldest first."""
    organizations: Sequence[str] = ()
    """The help desk's ids for the customer, the most exact first. The customer must not be able to set them."""
    sender: str = ""
    """As in `Ann Lee <ann@example.com>`."""
    fields: Fields = field(default_factory=lambda: Fields(None))
    """The ticket's own fields, among which `[tickets] workspace_column` is looked for."""
    warnings: Sequence[str] = ()
    solved: bool = False
    attachments: Sequence[Attachment] = ()
    """The files whose content we have. Those that we lack stay in `Post.files`."""

    def questions(self) -> list[Post]:
        """All that the customer has written."""
        return [p for p in self.posts if p.role == "Customer" and not p.automatic and (p.text or p.files)]

    def unanswered(self) -> list[Post]:
        """What the customer has written since a person last replied in public."""
        replies = (
            at
            for at, post in enumerate(self.posts, 1)
            if post.role == "Support" and not post.automatic and (post.text or post.files)
        )
        return Conversation("", self.posts[max(replies, default=0) :]).questions()

    def as_ticket(self, new: Sequence[Post], reference: str, history: str = "") -> Ticket:
        """Make a ticket whose body is the `new` posts. The others become its history and its notes."""
        seen = [post for post in self.posts if post.role != "Note"]
        asked = [self._own_words(post) for post in new]
        body = paragraphs(*(words for words, _ in asked))
        chosen = set(map(id, new))
        earlier = [f"{post.role}:\n{post.text}" for post in seen if post.text and id(post) not in chosen]
        warnings = list(self.warnings)
        if linked := [name for post in seen for name, _ in post.files]:
            earlier.append(f"Attached in the help desk, and not fetched: {listing(linked)}")
            warnings.append(f"Its attachments stay in the help desk, and were not read: {listing(linked)}.")
        if not (body or self.subject):
            if not (linked or self.attachments):
                raise BadInput("Its body is empty.")
            body = "(The customer sent only files.)"
        return make_ticket(
            self.subject,
            body,
            paragraphs(history, *earlier, *(quoted for _, quoted in asked)),
            reference,
            notes=[post.text for post in self.posts if post.role == "Note"],
            attachments=self.attachments,
            sender=self.sender,
            warnings=warnings,
            sent_at=new[-1].sent_at,
            automatic=all(post.automatic for post in new),
        )

    def _own_words(self, post: Post) -> tuple[str, str]:
        """What the post says, and the history that it quotes."""
        if post.role == "Support":  # opened for the customer, say after a call
            return f"Support opened this ticket and wrote:\n{post.text}", ""
        is_first = post is self.posts[0]
        return split_history(post.text, self.subject if is_first else "", reply=not is_first)
