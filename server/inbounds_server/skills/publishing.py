"""Change the registry of skills for an operator or a publisher, and add the bundled skills."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from inbounds_common.contract.skills import Choice, digest_of_files, has_scripts
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Transaction
from inbounds_server.core.audit_log import Actor
from inbounds_server.skills import registry
from inbounds_server.skills.bundles.export import to_zip, upload_problems
from inbounds_server.skills.bundles.unpacking import find_skills

if TYPE_CHECKING:
    from inbounds_server.skills.bundles.importing import Bundle

log = logging.getLogger(__name__)

_IN_WHEEL = Path(__file__).parent / "bundled"
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "skills"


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


def prepare_registry(db: Database, bundled: Path = BUNDLED) -> None:
    db.migrate("skills", registry.MIGRATIONS)
    with db.reading() as tx:
        known = registry.shared_digests(tx)
    for folder in sorted(main.parent for main in bundled.glob("*/SKILL.md")):
        # Bundled skills need no fixing, so their digests as they lie on disk are their digests as stored.
        if any(digest_of_files(found.files) not in known for found in find_skills(folder)):
            _add(db, folder)


def _add(db: Database, folder: Path) -> None:
    from inbounds_server.skills.bundles.importing import Broken, import_skills  # most starts need no YAML

    for skill in import_skills(folder):
        if isinstance(skill, Broken):
            log.error("The bundled skill %s was left out: %s", skill.origin, skill.cause)
        else:
            with db.writing() as tx:
                registry.add_bundled(tx, skill)
