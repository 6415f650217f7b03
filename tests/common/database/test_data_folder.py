import shutil
import subprocess
import sys

import pytest

from inbounds_common.database.stores import open_database
from inbounds_common.settings import Storage
from tests.support.cli import invoke

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("git"), reason="needs modes and Git"
)


def untracked(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    return subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], cwd=folder, text=True
    )


def test_an_existing_folder_is_closed_to_other_users_and_to_git(tmp_path):
    (data := tmp_path / "data").mkdir(mode=0o755)
    (tmp_path / "notes.txt").touch()
    open_database(Storage(path=data), "server").close()
    assert (data.stat().st_mode & 0o777, untracked(tmp_path)) == (0o700, "notes.txt\n")


def test_a_project_that_serves_as_the_data_folder_is_left_as_it_is(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "inbounds.toml").touch()
    open_database(Storage(path=tmp_path), "server").close()
    assert tmp_path.stat().st_mode & 0o777 == 0o755 and "inbounds.toml" in untracked(tmp_path)


def test_init_adds_the_data_folder_to_a_gitignore_that_exists(tmp_path):
    (tmp_path / ".gitignore").write_text("*.log")
    invoke("init", tmp_path)
    assert {"*.log", ".inbounds/"} <= set((tmp_path / ".gitignore").read_text().splitlines())
