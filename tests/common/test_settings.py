import pytest

from inbounds_common.errors import InboundsError
from inbounds_common.settings import reveal, secret


def test_a_secret_may_come_from_a_file_as_containers_mount_it(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from-the-file\n")
    monkeypatch.setenv("JOBS_TOKEN_FILE", str(tmp_path / "token"))
    assert reveal("Bearer ${JOBS_TOKEN}") == "Bearer from-the-file"
    monkeypatch.setenv("JOBS_TOKEN", "from-the-variable")
    assert secret("JOBS_TOKEN") == "from-the-variable"


def test_a_missing_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBS_TOKEN_FILE", str(tmp_path / "absent"))
    with pytest.raises(InboundsError, match=r"JOBS_TOKEN_FILE names .*absent, which cannot be read"):
        secret("JOBS_TOKEN")
