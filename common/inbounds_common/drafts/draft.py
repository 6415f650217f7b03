"""A draft as a model proposes it, and the flags that a review puts on it. Models read these docstrings."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from inbounds_common.contract.tools import Arguments, Record
from inbounds_common.text import one_line

Line = Annotated[str, StringConstraints(min_length=1, max_length=2000)]
Lines = Annotated[list[Line], Field(max_length=20)]


class Claim(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    text: Line = Field(description="One fact, as the customer will read it.")
    evidence: Line = Field(
        description="An id such as E1, `ticket`, an attachment's name, or `searches` if they found nothing."
    )
    quote: str = Field(
        default="",
        max_length=2000,
        description="Its exact words, such as `status: failed` or a sentence. … skips words.",
    )


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    text: Line
    evidence: str = Field(default="", max_length=2000)
    quote: str = Field(default="", max_length=2000)
    code: str = Field(default="", max_length=4000, description="Shown below the step.")
    language: str = Field(default="", max_length=40)


class Escalation(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    to: Line = Field(description="The team or role that must act, such as engineering or billing.")
    why: Line


class Draft(Arguments):
    """Finish with a reply for the employee to review: opening, claims, numbered next_steps, questions and closing,
    joined as Markdown. Every statement of fact belongs in a claim, and a step from the docs cites them too. Code
    checks quotes, ids, error codes and links. Link only to our own pages. Repeat no domain or phone number from
    the ticket: write "your site", or example.com in code. A reply that only asks, or only acknowledges, is fine."""

    tool = "submit_draft"
    opening: str = Field(
        default="", max_length=2000, description="A greeting, and what the customer reported."
    )
    claims: list[Claim] = Field(default=[], max_length=20)
    next_steps: list[Line | Step] = Field(default=[], max_length=20, description="What the customer can do.")
    questions: Lines = Field(default=[], description="What we ask the customer.")
    closing: str = Field(default="", max_length=2000)
    hypotheses: Lines = Field(default=[], description="Unproven explanations, for the employee only.")
    open_questions: Lines = Field(default=[], description="What is still unknown, for the employee only.")
    escalation: Escalation | None = Field(
        default=None, description="Set if someone in the firm must also act."
    )

    @property
    def steps(self) -> list[Step]:
        """The next steps in one form, without the blank ones and any numbers that the model gave them."""
        steps = (Step(text=step) if isinstance(step, str) else step for step in self.next_steps)
        return [
            step.model_copy(update={"text": re.sub(r"^(\d\d?[.)]|-) +", "", step.text.strip())})
            for step in steps
            if step.text.strip()
        ]


FlagKind = Literal[
    "unsupported",
    "state",
    "cause",
    "past",
    "promise",
    "link",
    "unverified",
    "staff_text",
    "language",
    "not_reviewed",
]


class Flag(Record):
    """Something in a reply that the employee must check before sending it."""

    kind: FlagKind
    sentence: str
    """The reply's own words. Empty if the flag is about the whole reply."""
    reason: str

    def stands_in(self, reply: str) -> bool:
        """Whether an edited reply still has the flagged words."""
        return one_line(self.sentence) in one_line(reply)

    def __str__(self) -> str:
        return f"“{one_line(self.sentence)}” {self.reason}" if self.sentence else self.reason
