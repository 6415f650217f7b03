"""Store skills and their versions.

A version never changes; only a skill's default moves. Each workspace numbers its own skills, apart from
the shared ones, so no number tells of another's.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds_common.contract.skills import Choice, SkillError, digest_of_files, file_digest, has_scripts
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.times import to_iso
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.visibility import SHARED

if TYPE_CHECKING:
    from inbounds_server.skills.importing import Bundle

log = logging.getLogger(__name__)

PACKAGE = Actor("inbounds", "local")  # adds the bundled skills
_IN_WHEEL = Path(__file__).parent / "bundled"
BUNDLED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "skills"

MIGRATIONS = [
    [
        """create table skill_versions (
            owner text not null,
            name text not null,
            number integer not null,
            digest text not null,
            frontmatter text not null,
            files text not null,
            added_by text,
            added_at double precision not null,
            primary key (owner, name, number),
            unique (owner, name, digest)
        )""",
        # `held` is 1 once an operator has chosen the number. Until then, adding a version moves it.
        """create table skill_defaults (
            owner text not null,
            name text not null,
            number integer not null,
            held integer not null,
            primary key (owner, name)
        )""",
        "create table skill_files (digest text primary key, content {bytes} not null)",
    ],
    ["alter table skill_defaults add column withdrawn integer not null default 0"],
    [
        # `released` is 1 once a version has been the default. For earlier ones, the audit log tells.
        "alter table skill_versions add column released integer not null default 0",
        """update skill_versions set released = 1 where number = 1
        or (owner, name, number) in (select owner, name, number from skill_defaults)
        or exists (
            select 1 from audit where event = 'skill.default' and coalesce(workspace, '') = owner
            and replace(detail, skill_versions.digest, '') <> detail
        )""",
    ],
]
_VERSIONS = "select * from skill_versions where owner = ? and name = ?"
_DEFAULTS = "select * from skill_defaults join skill_versions using (owner, name, number)"


@dataclass(frozen=True)
class Version:
    owner: str
    name: str
    number: int
    digest: str
    frontmatter: Json
    files: dict[str, Json]  # each path's `digest` and `size`

    @property
    def private(self) -> bool:
        return self.owner != SHARED

    @property
    def description(self) -> str:
        return str(self.frontmatter["description"])

    @property
    def identity(self) -> Json:
        """What the audit log keeps of it."""
        return {"skill": self.name, "version": self.number, "digest": self.digest, "private": self.private}

    @property
    def summary(self) -> Json:
        """What an operator is told of it."""
        named = {"name": self.name, "version": self.number, "digest": self.digest}
        return {**named, "workspace": self.owner or None, "scripts": has_scripts(self.files)}


def prepare_registry(db: Database, bundled: Path = BUNDLED) -> None:
    """Migrate the tables, and add any bundled skill that is new."""
    db.migrate("skills", MIGRATIONS)
    for folder in sorted(main.parent for main in bundled.glob("*/SKILL.md")):
        # Bundled skills need no fixing, so their digests as they lie on disk are their digests as stored.
        paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        digest = digest_of_files({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})
        with db.reading() as tx:
            if _with_digest(tx, SHARED, folder.name, digest):
                continue
        _add_bundled(db, folder)


def _add_bundled(db: Database, folder: Path) -> None:
    """Add a bundled skill. It never replaces a version that an operator added or chose."""
    from inbounds_server.skills.importing import Broken, import_skills  # most starts need no YAML

    [skill] = import_skills(folder)
    if isinstance(skill, Broken):
        log.error("The bundled skill %s was left out: %s", skill.origin, skill.cause)
        return
    with db.writing() as tx:
        if not _with_digest(tx, SHARED, skill.name, skill.digest):  # or an older replica would roll it back
            default = _default(tx, SHARED, skill.name)
            add(
                tx, PACKAGE, SHARED, skill, keep_default=bool(default and default["added_by"] != PACKAGE.name)
            )


def add(tx: Transaction, actor: Actor, owner: str, bundle: "Bundle", keep_default: bool = False) -> Json:
    """Store a version, unless one has the same content, and make it the default unless that is held."""
    same = _with_digest(tx, owner, bundle.name, bundle.digest)
    version = _version(same) if same else _insert(tx, actor, owner, bundle)
    default = _default(tx, owner, bundle.name)
    if default and (keep_default or default["held"] or default["number"] == version.number):
        return {
            **version.summary,
            "new": not same,
            "default": None if default["withdrawn"] else default["number"],
        }
    _move_default(tx, actor, version, held=False)
    return {**version.summary, "new": not same, "default": version.number}


def choose_default(tx: Transaction, actor: Actor, owner: str, name: str, choice: Choice) -> Json:
    """Set a skill's default version. A number pins it, and `latest` makes it follow new versions."""
    version, held = require(tx, owner, name, choice), choice != "latest"
    _move_default(tx, actor, version, held=held)
    return {**version.summary, "held": held}


def withdraw(tx: Transaction, actor: Actor, owner: str, name: str) -> None:
    """Stop serving a skill until a default is chosen again."""
    detail = {**require(tx, owner, name, None).identity, "withdrawn": True}
    tx.execute("update skill_defaults set held = 1, withdrawn = 1 where owner = ? and name = ?", owner, name)
    record(tx, "skill.default", actor, tx.now(), workspace=owner or None, detail=detail)


def served(tx: Transaction, owner: str, name: str, choice: Choice, *, unreleased: bool) -> Version | None:
    """Like `find`, but a withdrawn skill has no versions."""
    default = _default(tx, owner, name)
    is_served = default and not default["withdrawn"]
    return find(tx, owner, name, choice, unreleased=unreleased) if is_served else None


def find(
    tx: Transaction, owner: str, name: str, choice: Choice = None, *, unreleased: bool = True
) -> Version | None:
    versions = _VERSIONS if unreleased else f"{_VERSIONS} and released = 1"
    if choice is None:
        row = _default(tx, owner, name)
    elif choice == "latest":
        row = tx.one(f"{versions} order by number desc limit 1", owner, name)
    else:
        row = tx.one(f"{versions} and number = ?", owner, name, choice)
    return _version(row) if row else None


def require(tx: Transaction, owner: str, name: str, choice: Choice) -> Version:
    """Like `find`, but raise an error for the operator if there is no such version."""
    if version := find(tx, owner, name, choice):
        return version
    if latest := find(tx, owner, name, "latest"):
        raise SkillError(f"{name} has no version {choice}. Its latest is {latest.number}.")
    which = f"skill {name} private to {owner}" if owner else f"shared skill {name}"
    raise SkillError(f"There is no {which}. `inbounds skill list` shows each skill and its --workspace.")


def defaults_for(tx: Transaction, owner: str) -> list[Version]:
    """Return the default versions, shared and this owner's. A private skill hides its namesake."""
    rows = tx.all(f"{_DEFAULTS} where owner in (?, ?) and withdrawn = 0", SHARED, owner)
    rows.sort(key=lambda row: (row["name"], row["owner"] != SHARED))
    return [_version(row) for row in {row["name"]: row for row in rows}.values()]


def read(
    tx: Transaction, actor: Actor, version: Version, paths: Iterable[str], **about: Any
) -> dict[str, bytes]:
    """Read a version's files, and audit the read. There is no other way to their content."""
    digests = {path: version.files[path]["digest"] for path in paths}
    detail = {**version.identity, "files": digests}
    record(tx, "skill.read", actor, tx.now(), decision="released", outcome="ok", detail=detail, **about)
    sql = "select content from skill_files where digest = ?"
    return {path: bytes(tx.all(sql, digest)[0]["content"]) for path, digest in digests.items()}


def overview(tx: Transaction) -> list[Json]:
    """List every owner's skills with their history, for an operator."""
    history: dict[tuple[str, str], list[Json]] = defaultdict(list)
    sql = "select owner, name, number as version, digest, added_by, added_at from skill_versions order by number"
    for row in tx.all(sql):
        history[row.pop("owner"), row.pop("name")].append(row | {"added_at": to_iso(row["added_at"])})
    skills = []
    for row in sorted(tx.all(_DEFAULTS), key=lambda row: (row["name"], row["owner"])):
        default, versions = _version(row), history[row["owner"], row["name"]]
        state = {
            "latest": versions[-1]["version"],
            "held": bool(row["held"]),
            "withdrawn": bool(row["withdrawn"]),
        }
        skills.append({**default.summary, **state, "description": default.description, "versions": versions})
    return skills


def _insert(tx: Transaction, actor: Actor, owner: str, bundle: "Bundle") -> Version:
    files = {path: {"digest": file_digest(data), "size": len(data)} for path, data in bundle.files.items()}
    tx.execute_many(
        "insert into skill_files (digest, content) values (?, ?) on conflict do nothing",
        [(files[path]["digest"], data) for path, data in bundle.files.items()],
    )
    latest, now = find(tx, owner, bundle.name, "latest"), tx.now()
    number = latest.number + 1 if latest else 1
    version = Version(owner, bundle.name, number, bundle.digest, bundle.frontmatter, files)
    as_text = {"frontmatter": json.dumps(bundle.frontmatter), "files": json.dumps(files, sort_keys=True)}
    tx.insert("skill_versions", {**vars(version), **as_text, "added_by": actor.name, "added_at": now})
    record(tx, "skill.add", actor, now, workspace=owner or None, detail=version.identity)
    return version


def _with_digest(tx: Transaction, owner: str, name: str, digest: str) -> Row | None:
    return tx.one(f"{_VERSIONS} and digest = ?", owner, name, digest)


def _default(tx: Transaction, owner: str, name: str) -> Row | None:
    return tx.one(f"{_DEFAULTS} where owner = ? and name = ?", owner, name)


def _move_default(tx: Transaction, actor: Actor, version: Version, *, held: bool) -> None:
    before = _default(tx, version.owner, version.name)
    tx.execute(
        """insert into skill_defaults (owner, name, number, held) values (?, ?, ?, ?)
        on conflict (owner, name)
        do update set number = excluded.number, held = excluded.held, withdrawn = 0""",
        *(version.owner, version.name, version.number, int(held)),
    )
    tx.execute(
        "update skill_versions set released = 1 where owner = ? and name = ? and number = ?",
        *(version.owner, version.name, version.number),
    )
    if before:  # the row that adds a first version stands for its default too
        detail = {**version.identity, "was": before["number"], "held": held}
        record(tx, "skill.default", actor, tx.now(), workspace=version.owner or None, detail=detail)


def _version(row: Row) -> Version:
    frontmatter, files = json.loads(row["frontmatter"]), json.loads(row["files"])
    return Version(row["owner"], row["name"], row["number"], row["digest"], frontmatter, files)


def count_private(tx: Transaction, workspace: str) -> int:
    return len(tx.all("select name from skill_defaults where owner = ?", workspace))


def purge_workspace(tx: Transaction, actor: Actor, workspace: str) -> int:
    """Delete a workspace's skills and the files that no other skill holds, and count the skills."""
    # an empty name would mean the shared skills
    if not workspace or not (count := count_private(tx, workspace)):
        return 0
    theirs, others = (_file_digests(tx, comparison, workspace) for comparison in ("=", "<>"))
    tx.execute_many("delete from skill_files where digest = ?", [[digest] for digest in theirs - others])
    for table in ("skill_defaults", "skill_versions"):
        tx.execute(f"delete from {table} where owner = ?", workspace)
    record(tx, "skill.remove", actor, tx.now(), workspace=workspace, detail={"skills": count})
    return count


def _file_digests(tx: Transaction, comparison: str, workspace: str) -> set[str]:
    rows = tx.all(f"select files from skill_versions where owner {comparison} ?", workspace)
    return {file["digest"] for row in rows for file in json.loads(row["files"]).values()}
