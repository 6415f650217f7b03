"""What a judge has found so far. It is filled in as the judge works, so that a late one loses only the rest."""

from dataclasses import dataclass, field


@dataclass
class Findings:
    doubts: dict[int, str | None] = field(default_factory=dict)  # by a claim's place; None if it is supported
    warnings: list[str] = field(default_factory=list)
