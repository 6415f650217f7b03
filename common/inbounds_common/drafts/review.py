"""The one way in for a draft, on both sides: the checks, and then the judge. A judge never costs a draft."""

import logging
import re
from dataclasses import replace
from typing import cast

import anyio

from inbounds_common.drafts.checks import CheckedClaim, CheckedDraft, check_draft
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.evidence import Evidence, Grounds
from inbounds_common.drafts.judge import Findings, judge
from inbounds_common.drafts.settings import CLAUDE, DraftSettings
from inbounds_common.errors import InboundsError
from inbounds_common.health import Finding

log = logging.getLogger(__name__)

_LAST_SECONDS = 1.0  # left over to deliver the draft in
_MOST_SECONDS = 60.0


class Reviewer:
    def __init__(self, settings: DraftSettings, base_url: str | None = None) -> None:
        """`base_url` is where a `claude` judge is reached, if not at the SDK's own address."""
        self._settings, self._base_url = settings, base_url

    async def review(self, draft: Draft, grounds: Grounds, seconds: float) -> CheckedDraft | list[str]:
        """The checked draft, or its problems in words that the model can act on. Returns within `seconds`."""
        deadline = anyio.current_time() + min(seconds - _LAST_SECONDS, _MOST_SECONDS)
        checked = check_draft(draft, grounds, self._settings)
        if not isinstance(checked, CheckedDraft):
            return checked
        found = Findings()
        if trouble := await self._judge(checked, grounds, found, deadline):
            log.warning("The judge did not finish. %s", trouble)
            found.warnings.append(f"The judge did not finish, so claims may be unchecked. {trouble}")
        claims = [_with_verdict(claim, place, found) for place, claim in enumerate(checked.claims)]
        marks = [f"Not supported: “{claim.text.strip()}” {claim.doubt}" for claim in claims if claim.doubt]
        warnings = dict.fromkeys([*marks, *checked.warnings, *found.warnings])
        return replace(checked, claims=tuple(claims), warnings=tuple(warnings))

    async def check(self) -> list[Finding]:
        """For `doctor`: puts one claim to the judge, which also downloads a local one."""
        if not (name := self._settings.judge):
            return []
        job = Evidence(
            id="E1", tool="", arguments={}, observed_at="", data={"job_id": "1", "status": "failed"}
        )
        grounds = Grounds({job.id: job})
        draft = Draft(claims=[Claim(text="It failed.", evidence=job.id, quote="status: failed")])
        probe = cast(CheckedDraft, check_draft(draft, grounds, DraftSettings()))
        if trouble := await self._judge(probe, grounds, Findings(), anyio.current_time() + 600):
            return [Finding("judge", "fault", trouble, "Until [drafts] judge works, claims stay unchecked.")]
        return [Finding("judge", "ok", f"{name} answers.")]

    async def _judge(
        self, checked: CheckedDraft, grounds: Grounds, found: Findings, deadline: float
    ) -> str | None:
        """What went wrong, if anything did."""
        if not (name := self._settings.judge):
            return None
        with anyio.CancelScope(deadline=deadline):
            try:
                if re.match(CLAUDE, name):
                    await judge(name, self._base_url, checked, grounds, found)
                else:
                    from inbounds_common.drafts import entailment

                    await entailment.judge(name, checked, grounds, found)
            except InboundsError as error:
                return str(error)
            except Exception as error:  # only its type is kept: its text may hold a key
                return f"It failed with {type(error).__name__}."
            return None
        return "It ran out of time."


def _with_verdict(claim: CheckedClaim, place: int, found: Findings) -> CheckedClaim:
    if claim.doubt or place not in found.doubts:  # a judge cannot overrule a rule
        return claim
    doubt = found.doubts[place]
    return claim.model_copy(update={"support": "unsupported" if doubt else "supported", "doubt": doubt})
