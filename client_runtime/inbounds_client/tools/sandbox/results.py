"""The result of a command that ran in the sandbox."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Artifact(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    """Its path within the work folder."""
    size: int
    digest: str


class NetworkDecision(BaseModel):
    model_config = ConfigDict(frozen=True)

    method: str
    url: str
    decision: Literal["allowed", "refused", "denied", "failed"]
    """The proxy refuses, the host denies, and a request fails if no usable reply came."""
    status: int | None = None
    """The host's status, if it answered."""
    reason: str = ""


class CommandResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    exit_code: int | None
    """None if the sandbox stopped the command. The last line of `output` then says why."""
    output: str
    timed_out: bool = False
    denied: bool = False
    """A workspace rule was answered with 403 or 404."""
    network: list[NetworkDecision] = []
    artifacts: list[Artifact] = []
    """Every regular file now in the work folder."""
