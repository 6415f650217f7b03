"""Write a new deployment's folder: an empty one, or the sample firm."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from inbounds.config import load_config
from inbounds_common.database.stores import open_database
from inbounds_common.errors import InboundsError
from inbounds_server.search.index import has_model_libraries
from inbounds_server.search.sync import sync_docs

_HERE = Path(__file__).parent
SAMPLE = _HERE / "sample"


def write_config(folder: Path) -> Path:
    _refuse_to_overwrite(folder, ["inbounds.toml"])
    _ignore_data(folder)
    config, text = folder / "inbounds.toml", (_HERE / "template.toml").read_text("utf-8")
    # Without the extra `search`, a model would stop the first sync.
    config.write_text(
        text if has_model_libraries() else text.replace("[search]\nmodel", "[search]\n# model"), "utf-8"
    )
    return config


def write_sample_firm(folder: Path) -> Path:
    """Write the sample firm, indexed and ready to run, and return its config's path."""
    names = [path.relative_to(SAMPLE).as_posix() for path in SAMPLE.rglob("*") if path.is_file()]
    _refuse_to_overwrite(folder, ["jobs.db", *names])
    _ignore_data(folder)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SAMPLE / name, folder / name)
    with closing(sqlite3.connect(folder / "jobs.db")) as jobs:
        jobs.executescript((SAMPLE / "jobs.sql").read_text(encoding="utf-8"))
    config = load_config(folder / "inbounds.toml")
    with open_database(config.storage, "docs") as db:
        sync_docs(config.docs, db)
    return folder / "inbounds.toml"


def _ignore_data(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write("\n# Customers' data, kept by inbounds.\n.inbounds/\n")


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    for name in sorted(names, key=lambda name: name != "inbounds.toml"):
        if (folder / name).exists():
            raise InboundsError(
                f"{folder / name} exists already, so nothing was written. Choose another folder."
            )
