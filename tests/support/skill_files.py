"""Skills on disk and in a registry, and a server for them in this process."""

import tempfile
import zipfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension

from inbounds_server.audit.log import catch_up
from inbounds_server.core import keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.service import Service, open_service
from inbounds_server.settings import ServerSettings
from inbounds_server.skills import registry
from inbounds_server.skills.importing import import_skills
from inbounds_server.skills.registry import prepare_registry
from inbounds_server.transport.mcp.server import build_mcp_server

OPERATOR = Actor("local:dana", "local")
DESCRIPTION = "Use when a refund is late. Do not use for invoices."


def skill_md(name="refunds", body="Check the order.\n", description=DESCRIPTION):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_zip(path, files):
    """A key may be a ZipInfo."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def add_skill(db, name="refunds", body="Check the order.\n", *, owner="", files=None, **options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_files(Path(scratch) / name, {"SKILL.md": skill_md(name, body), **(files or {})})
        [bundle] = import_skills(folder)
    with db.writing() as tx:
        return registry.add(tx, OPERATOR, owner, bundle, **options)


@dataclass
class SkillServer:
    service: Service

    def add(self, *arguments, **options):
        return add_skill(self.service.db, *arguments, **options)

    def change(self, function, *arguments, **options):
        """Calls `function(tx, actor, ...)`, as a command would."""
        with self.service.db.writing() as tx:
            return function(tx, OPERATOR, *arguments, **options)

    def rows(self, sql, *values):
        catch_up(self.service.db)
        with self.service.db.reading() as tx:
            return tx.all(sql, *values)

    def caller(self, kind, *workspaces, **terms):
        _, token = self.change(keys.create, kind, workspaces=workspaces, **terms)
        with self.service.db.reading() as tx:
            return keys.identify(tx, token)

    def connect(self, caller):
        """A caller, or the name of a workspace."""
        caller = self.caller("workspace", caller) if isinstance(caller, str) else caller

        async def identify(ctx):
            return caller

        return Client(build_mcp_server(self.service, "test", identify), extensions=[SkillsClientExtension()])


@asynccontextmanager
async def skill_server(storage):
    async with open_service(ServerSettings(storage=storage)) as service:
        prepare_registry(service.db)
        yield SkillServer(service)
