"""What an operator or a publisher does to the registry of skills."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from inbounds_common.contract.skills import Choice, has_scripts
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Transaction
from inbounds_server.core.audit_log import Actor
from inbounds_server.skills import registry
from inbounds_server.skills.bundles.export import to_zip, upload_problems

if TYPE_CHECKING:
    from inbounds_server.skills.bundles.importing import Bundle


@dataclass(frozen=True)
class Publishing:
    db: Database
    actor: Actor
    admit: Callable[[Transaction, str], None] = lambda tx, owner: None
    """Raises if the actor may not change this owner's skills, within the change's own transaction."""

    def add(self, owner: str, bundle: "Bundle", keep_default: bool) -> Json:
        with self.db.writing() as tx:
            self.admit(tx, owner)
            added = registry.add(tx, self.actor, owner, bundle, keep_default=keep_default)
        return {**_about(added.version), "new": added.is_new, "default": added.default}

    def choose_default(self, owner: str, name: str, choice: Choice) -> Json:
        with self.db.writing() as tx:
            self.admit(tx, owner)
            version = registry.choose_default(tx, self.actor, owner, name, choice)
        return {**_about(version), "held": choice != "latest"}

    def withdraw(self, owner: str, name: str) -> None:
        with self.db.writing() as tx:
            registry.withdraw(tx, self.actor, owner, name)

    def export(self, owner: str, name: str, choice: Choice, output: Path | None) -> Json:
        """Write the zip that OpenAI's and Anthropic's Skills APIs take."""
        with self.db.writing() as tx:
            version = registry.require(tx, owner, name, choice)
            files = registry.read(tx, self.actor, version, version.files, workspace=owner or None)
        output = output or Path(f"{version.name}-{version.number}.zip")
        output.write_bytes(to_zip(version.name, files))
        about = {"name": version.name, "version": version.number, "digest": version.digest}
        return {**about, "path": str(output), "warnings": upload_problems(version.frontmatter, files)}

    def overview(self) -> list[Json]:
        with self.db.reading() as tx:
            return registry.overview(tx)


def _about(version: registry.Version) -> Json:
    identity = {"name": version.name, "version": version.number, "digest": version.digest}
    return {**identity, "workspace": version.owner or None, "scripts": has_scripts(version.files)}
