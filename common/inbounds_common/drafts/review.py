"""Review a draft with the checks and then the judge, on the server and in the runtime alike."""

import re
from dataclasses import replace
from functools import partial
from typing import cast

import anyio

from inbounds_common.drafts.checks import CheckedDraft, check_draft
from inbounds_common.drafts.draft import Claim, Draft, Flag
from inbounds_common.drafts.evidence import Evidence, Grounds
from inbounds_common.drafts.judge import Ask, Findings, ask_claude, judge
from inbounds_common.drafts.settings import CLAUDE, DraftSettings
from inbounds_common.errors import InboundsError
from inbounds_common.health import Finding

_LAST_SECONDS = 1.0  # left over to deliver the draft in
_NOT_REVIEWED = "This draft was not reviewed, so check every sentence yourself. "


class Reviewer:
    def __init__(
        self, settings: DraftSettings, base_url: str | None = None, ask_usual: Ask | None = None
    ) -> None:
        """`ask_usual` asks the language model in use, which is the judge unless the settings name another.

        `base_url` is where a `claude` judge is reached, if not at the SDK's own address.
        """
        self._settings = settings
        self._ask, self._local_model = ask_usual if settings.judge is None else None, None
        if settings.judge and re.match(CLAUDE, settings.judge):
            self._ask = partial(ask_claude, settings.judge, base_url)
        elif settings.judge != "none":
            self._local_model = settings.judge

    async def review(
        self, draft: Draft, grounds: Grounds, seconds: float, saw_staff_text: bool = False
    ) -> CheckedDraft | list[str]:
        """Return the draft with its flags within `seconds`, or the problems for which the checks refuse it.

        A judge that fails never costs the draft. It is shown staff text only if the writer saw it too.
        """
        found, deadline = Findings(), anyio.current_time() + seconds - _LAST_SECONDS
        checked = check_draft(draft, grounds, self._settings, rough=not self._ask)
        if isinstance(checked, list):
            return checked
        if trouble := await self._judge(draft, checked, grounds, found, deadline, saw_staff_text):
            checked = cast(CheckedDraft, check_draft(draft, grounds, self._settings, rough=True))
            found.flags.append(Flag(kind="not_reviewed", sentence="", reason=_NOT_REVIEWED + trouble))
        return replace(checked.with_flags(found.flags, found.supported), judge_tokens=found.tokens)

    async def check(self) -> list[Finding]:
        """For `doctor`: put one claim to a judge that the settings name, which also downloads a local one."""
        if not (self._ask or self._local_model):
            return []
        job = Evidence(
            id="E1", tool="", arguments={}, observed_at="", data={"job_id": "1", "status": "failed"}
        )
        draft = Draft(claims=[Claim(text="It failed.", evidence=job.id, quote="status: failed")])
        checked = cast(CheckedDraft, await self.review(draft, Grounds({job.id: job}), seconds=600))
        if faults := [flag.reason for flag in checked.flags if flag.kind == "not_reviewed"]:
            remedy = "Until [drafts] judge works, drafts are not reviewed."
            return [Finding("judge", "fault", faults[0].removeprefix(_NOT_REVIEWED), remedy)]
        return [Finding("judge", "ok", f"{self._settings.judge} answers.")]

    async def _judge(
        self,
        draft: Draft,
        checked: CheckedDraft,
        grounds: Grounds,
        found: Findings,
        deadline: float,
        saw_staff_text: bool,
    ) -> str | None:
        """Have the judge fill in `found`. Return what went wrong, if anything did."""
        with anyio.CancelScope(deadline=deadline):
            try:
                if self._ask:
                    await judge(self._ask, checked, grounds, found, saw_staff_text)
                elif self._local_model:
                    from inbounds_common.drafts import entailment

                    # It cannot weigh an instruction, so it is not given the steps.
                    await entailment.judge(
                        self._local_model, checked.claims[: len(draft.claims)], grounds, found
                    )
            except InboundsError as error:
                return str(error)
            except Exception as error:  # only its type is kept: its text may hold a key
                return f"The judge failed with {type(error).__name__}."
            return None
        return "The judge had no time to answer."
