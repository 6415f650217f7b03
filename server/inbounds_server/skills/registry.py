"""Store skills and their versions.

A version never changes; only a skill's default moves. Each workspace numbers its own skills, apart from
the shared ones, so no number tells of another's.
"""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds_common.contract.skills import Choice, SkillError, digest_of_files, file_digest, has_scripts
from inbounds_common.contract.tools import Json
from inbounds_common.database import Database, Row, Transaction
from inbounds_common.times import to_iso
from inbounds_server.core.audit_log import Actor, record
from inbounds_server.core.visibility import SHARED
from inbounds_server.skills.files import find_skills, to_zip, upload_problems

if TYPE_CHECKING:
    from inbounds_server.skills.importing import Bundle

PACKAGE = Actor("inbounds", "local")  # adds the bundled skills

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
        return {"skill": self.name, "version": self.number, "digest": self.digest, "private": self.private}


@dataclass(frozen=True)
class Added:
    version: Version
    is_new: bool
    default: int | None  # None while the skill is withdrawn


def add(tx: Transaction, actor: Actor, owner: str, bundle: "Bundle", *, keep_default: bool = False) -> Added:
    """Store a version, unless one has the same content, and make it the default unless that is held."""
    same = "select * from skill_versions where owner = ? and name = ? and digest = ?"
    row = tx.one(same, owner, bundle.name, bundle.digest)
    version = _version(row) if row else _insert(tx, actor, owner, bundle)
    default = _default(tx, owner, bundle.name)
    if default and (keep_default or default["held"] or default["number"] == version.number):
        return Added(version, row is None, None if default["withdrawn"] else default["number"])
    _move_default(tx, actor, version, held=False)
    return Added(version, row is None, version.number)


def add_bundled(tx: Transaction, bundle: "Bundle") -> None:
    """Add a bundled skill. It never replaces a version that an operator added or chose."""
    if bundle.digest not in shared_digests(tx):  # or an older replica's start would roll the default back
        default = _default(tx, SHARED, bundle.name)
        add(tx, PACKAGE, SHARED, bundle, keep_default=bool(default and default["added_by"] != PACKAGE.name))


def choose_default(tx: Transaction, actor: Actor, owner: str, name: str, choice: Choice) -> Version:
    """Set a skill's default version. A number pins it, and `latest` makes it follow new versions."""
    version = require(tx, owner, name, choice)
    _move_default(tx, actor, version, held=choice != "latest")
    return version


def withdraw(tx: Transaction, actor: Actor, owner: str, name: str) -> None:
    """Stop serving a skill until a default is chosen again."""
    detail = {**require(tx, owner, name, None).identity, "withdrawn": True}
    tx.execute("update skill_defaults set held = 1, withdrawn = 1 where owner = ? and name = ?", owner, name)
    record(tx, "skill.default", actor, tx.now(), workspace=owner or None, detail=detail)


def served(tx: Transaction, owner: str, name: str, choice: Choice, *, unreleased: bool) -> Version | None:
    default = _default(tx, owner, name)
    return (
        find(tx, owner, name, choice, unreleased=unreleased) if default and not default["withdrawn"] else None
    )


def find(
    tx: Transaction, owner: str, name: str, choice: Choice = None, *, unreleased: bool = True
) -> Version | None:
    versions = (
        f"select * from skill_versions where owner = ? and name = ? and released >= {int(not unreleased)}"
    )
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


def shared_digests(tx: Transaction) -> set[str]:
    return {row["digest"] for row in tx.all("select digest from skill_versions where owner = ?", SHARED)}


def overview(tx: Transaction) -> list[Json]:
    """List every owner's skills with their history, for an operator."""
    history: dict[tuple[str, str], list[Json]] = {}
    columns = "owner, name, number, digest, added_by, added_at"
    for row in tx.all(f"select {columns} from skill_versions order by number"):
        added = {"added_by": row["added_by"], "added_at": to_iso(row["added_at"])}
        history.setdefault((row["owner"], row["name"]), []).append(
            {"version": row["number"], "digest": row["digest"], **added}
        )
    return [
        {
            "name": row["name"],
            "version": row["number"],
            "latest": history[row["owner"], row["name"]][-1]["version"],
            "held": bool(row["held"]),
            "withdrawn": bool(row["withdrawn"]),
            "workspace": row["owner"] or None,
            "digest": row["digest"],
            "description": _version(row).description,
            "scripts": has_scripts(_version(row).files),
            "versions": history[row["owner"], row["name"]],
        }
        for row in sorted(tx.all(_DEFAULTS), key=lambda row: (row["name"], row["owner"]))
    ]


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
            added = add(tx, self.actor, owner, bundle, keep_default=keep_default)
        return {**_about(added.version), "new": added.is_new, "default": added.default}

    def choose_default(self, owner: str, name: str, choice: Choice) -> Json:
        with self.db.writing() as tx:
            self.admit(tx, owner)
            version = choose_default(tx, self.actor, owner, name, choice)
        return {**_about(version), "held": choice != "latest"}

    def withdraw(self, owner: str, name: str) -> None:
        with self.db.writing() as tx:
            withdraw(tx, self.actor, owner, name)

    def export(self, owner: str, name: str, choice: Choice, output: Path | None) -> Json:
        """Write the zip that OpenAI's and Anthropic's Skills APIs take."""
        with self.db.writing() as tx:
            version = require(tx, owner, name, choice)
            files = read(tx, self.actor, version, version.files, workspace=owner or None)
        output = output or Path(f"{version.name}-{version.number}.zip")
        output.write_bytes(to_zip(version.name, files))
        about = {"name": version.name, "version": version.number, "digest": version.digest}
        return {**about, "path": str(output), "warnings": upload_problems(version.frontmatter, files)}

    def overview(self) -> list[Json]:
        with self.db.reading() as tx:
            return overview(tx)


def _about(version: Version) -> Json:
    identity = {"name": version.name, "version": version.number, "digest": version.digest}
    return {**identity, "workspace": version.owner or None, "scripts": has_scripts(version.files)}


def prepare_registry(db: Database, bundled: Path = BUNDLED) -> None:
    db.migrate("skills", MIGRATIONS)
    with db.reading() as tx:
        known = shared_digests(tx)
    for folder in sorted(main.parent for main in bundled.glob("*/SKILL.md")):
        # Bundled skills need no fixing, so their digests as they lie on disk are their digests as stored.
        if any(digest_of_files(found.files) not in known for found in find_skills(folder)):
            _add(db, folder)


def _add(db: Database, folder: Path) -> None:
    from inbounds_server.skills.importing import Broken, import_skills  # most starts need no YAML

    for skill in import_skills(folder):
        if isinstance(skill, Broken):
            log.error("The bundled skill %s was left out: %s", skill.origin, skill.cause)
        else:
            with db.writing() as tx:
                add_bundled(tx, skill)
