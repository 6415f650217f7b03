"""The first request of a task with 50 skills in the registry, beside the same request with them inlined.

python -m benchmarks.skill_prompt [FOLDER_OR_ZIP...]

It takes the first 50 skills of the paths. With no path, it copies the bundled skills under 50 names.
"""

import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import anyio

from inbounds.api import ScriptedModel, call, open_runtime
from inbounds.config import load_config
from inbounds_client.instructions.prompt import size
from inbounds_common.contract.skills import MAIN_FILE
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.store import open_store
from inbounds_server.skills import registry
from inbounds_server.skills.bundles.importing import Bundle, import_skills
from inbounds_server.skills.startup import BUNDLED, prepare_registry

SKILLS = 50
TICKET = "Our CSV export stopped working after we renamed the workspace. The job is J-42."
CATALOGS = {"default catalog": "", "catalog_tokens = 15000": "[skills]\ncatalog_tokens = 15000"}


def from_paths(paths):
    found = {skill.name: skill for skill in import_skills(*paths) if isinstance(skill, Bundle)}
    if len(found) < SKILLS:
        sys.exit(f"Give at least {SKILLS} skills. These paths hold {len(found)}.")
    return list(found.values())[:SKILLS]


def copies_of_bundled():
    copies = []
    for number, skill in enumerate(islice(cycle(import_skills(BUNDLED)), SKILLS)):
        name = f"{skill.name}-{number}"
        main = skill.files[MAIN_FILE].replace(skill.name.encode(), name.encode(), 1)
        copies.append(Bundle(name, skill.frontmatter | {"name": name}, skill.files | {MAIN_FILE: main}, []))
    return copies


def store_only(skills, config):
    actor = Actor("benchmark", "local")
    with open_store(load_config(config).storage) as db:
        prepare_registry(db)
        with db.writing() as tx:
            for bundled in registry.defaults_for(tx, registry.SHARED):
                registry.withdraw(tx, actor, registry.SHARED, bundled.name)
            for skill in skills:
                registry.add(tx, actor, "acme", skill)


async def first_request(config, settings):
    """The bytes of the system prompt, tools and message that a model gets, and the task's catalog."""
    seen = []

    def look(context):
        parts = [context.system, *(part.model_dump_json() for part in (*context.tools, *context.messages))]
        seen.append((sum(map(size, parts)), context.state.started))
        return call("hand_off", reason="Measured.")

    config.write_text(settings)
    async with open_runtime(config) as runtime:
        await runtime.run(TICKET, workspace="acme", model=ScriptedModel([look]))
    return seen[0]


async def main(paths):
    skills = from_paths(paths) if paths else copies_of_bundled()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "inbounds.toml")
        config.touch()
        store_only(skills, config)
        bare, _ = await first_request(config, "[skills]\noffer = false")
        requests = {label: await first_request(config, settings) for label, settings in CATALOGS.items()}

    mains = bare + sum(len(skill.files[MAIN_FILE]) for skill in skills)
    whole = bare + sum(len(text) for s in skills for path, text in s.files.items() if path.endswith(".md"))
    print(f"{SKILLS} skills. Bytes in the first request, with none of them: {bare:,}")
    print(
        f"With each {MAIN_FILE} inlined: {mains:,}. With their references and templates (*.md) too: {whole:,}"
    )
    for label, (sent, started) in requests.items():
        assert len(started.offered) + len(started.left_out) == SKILLS
        last_line = started.system.splitlines()[-1].split()
        named = sum(skill.name in last_line for skill in started.left_out)
        print(
            f"{label}: {sent:,} bytes, {len(started.offered)} described and {named} only named: "
            f"{sent / mains:.3f} of {MAIN_FILE} inlined, {sent / whole:.3f} of *.md inlined"
        )


if __name__ == "__main__":
    anyio.run(main, [Path(argument) for argument in sys.argv[1:]])
