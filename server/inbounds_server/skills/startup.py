"""Gets the registry ready: its tables, and the skills that come with the package."""

import logging
from pathlib import Path

from inbounds_common.contract.skills import digest_of_files
from inbounds_common.database import Database
from inbounds_server.skills import registry
from inbounds_server.skills.bundles.unpacking import find_skills

log = logging.getLogger(__name__)

_IN_WHEEL = Path(__file__).parent / "bundled"
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "skills"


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
