import pytest

from inbounds.api import open_runtime
from inbounds_client.instructions.prompt import read_instructions
from inbounds_client.settings import ModelSettings, Profile, RuntimeSettings
from inbounds_common.errors import InboundsError


def test_a_table_for_a_built_in_profile_changes_only_what_it_sets():
    profiles = {"deep": {"attempts": 100}, "triage": {"turns": 5}, "mine": {"seconds": 9}}
    settings = RuntimeSettings(limits={"attempts": 4}, profiles=profiles)
    assert vars(settings.profile("deep")) == vars(Profile(attempts=100, seconds=900, shell=True))
    assert vars(settings.profile("triage")) == vars(Profile(attempts=4, turns=5))
    assert vars(settings.profile("mine")) == vars(Profile(seconds=9))


def test_instructions_that_would_crowd_out_the_ticket_are_refused(tmp_path):
    (tmp_path / "tone.md").write_text("Be kind. " * 2000)
    assert read_instructions(ModelSettings(instructions=tmp_path / "tone.md")).startswith("Be kind.")
    with pytest.raises(InboundsError, match="too little room"):
        read_instructions(ModelSettings(instructions=tmp_path / "tone.md", context_tokens=8000))


@pytest.mark.anyio
async def test_a_runtime_opens_from_a_dict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with open_runtime({"limits": {"attempts": 2}, "storage": {"path": "data"}}) as runtime:
        assert (await runtime.run("Hello.", workspace="acme")).max_attempts == 2
    assert (tmp_path / "data").is_dir()
    with pytest.raises(InboundsError, match="limmits"):
        async with open_runtime({"limmits": {}}):
            pass
