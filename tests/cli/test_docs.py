import shutil
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support import needs
from tests.support.cli import COMMAND, inbounds, inbounds_json, invoke, invoke_json
from tests.support.processes import wait_for

CONFIG = """
[[docs]]
kind = "folder"
path = "help"

[[docs]]
kind = "folder"
path = "runbooks"
audience = "staff"
"""


@pytest.fixture
def firm(tmp_path):
    firm = tmp_path / "firm"
    for folder in ("help", "runbooks"):
        (firm / folder).mkdir(parents=True)
    (firm / "inbounds.toml").write_text(CONFIG)
    (firm / "help/export.md").write_text("# Exports\n## Roles\nExport needs the [bold] editor\x1b role.")
    (firm / "help/old.txt").write_bytes(b"caf\xe9")
    (firm / "runbooks/export.md").write_text("Restart the export worker.")
    return firm


def test_synced_docs_are_searchable_even_after_the_project_moves(firm):
    done = inbounds("docs", "sync", cwd=firm)
    assert "Reading help" in done.stderr
    assert "Skipped old.txt in help: it is not UTF-8" in done.stderr
    assert done.stdout.splitlines()[1].split() == ["help", "(all)", "customer", "1", "1", "0", "0"]

    moved = firm.rename(firm.with_name("moved"))
    [result] = inbounds_json("docs", "search", "export role", "--workspace", "acme", cwd=moved)["results"]
    assert (result["url"], result["matched_terms"]) == ("export.md#roles", ["export", "role"])

    shown = inbounds(
        "docs", "search", "export", "role", "--workspace", "acme", "--audience", "staff", cwd=moved
    )
    assert "Export needs the [bold] editor role." in shown.stdout
    assert "(staff only)" in shown.stdout


def test_a_search_before_any_sync_says_what_to_run(firm):
    done = inbounds("docs", "search", "export", "--workspace", "acme", cwd=firm, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "inbounds docs sync" in done.stderr


def test_a_failed_sync_names_the_source_and_reports_the_others(firm):
    assert inbounds_json("docs", "sync", cwd=firm)["pages"] == 2
    (firm / "help").rename(firm / "gone")
    done = inbounds("docs", "sync", cwd=firm, check=False)
    assert done.returncode == 1
    assert "Fix its `path` under [[docs]]. Only the other sources were synced." in done.stderr
    assert "runbooks" in done.stdout


def test_a_model_that_cannot_be_downloaded_says_how_to_use_a_folder(firm):
    needs.module("huggingface_hub")
    (firm / "inbounds.toml").write_text(f'{CONFIG}\n[search]\nmodel = "some/model"')
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(firm / "cache")}
    done = inbounds("docs", "sync", cwd=firm, check=False, env=offline)
    assert (done.returncode, 'set [search] model = "./model"' in done.stderr) == (1, True)


def test_a_ticket_runs_beside_a_corrupt_index_and_a_sync_mends_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invoke("init", "--demo")
    (tmp_path / ".inbounds/docs.db").write_bytes(b"damaged" * 1000)
    assert (
        "EXPORT_ROLE_REQUIRED"
        in invoke("run", "tickets/export-failed.eml", "--workspace", "acme", status=None).output
    )
    assert "built again" in invoke("docs", "sync").output
    assert invoke_json("docs", "search", "EXPORT_ROLE_REQUIRED", "--workspace", "acme")["results"]


def test_a_released_index_answers_before_any_sync_and_is_then_renewed(tmp_path, monkeypatch):
    shutil.unpack_archive(needs.ROOT / "tests/released/format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    search = ("docs", "search", "EXPORT_ROLE_REQUIRED", "--workspace", "acme", "--audience", "staff")
    before = invoke_json(*search)
    assert before["results"] and "warning" not in before
    invoke("docs", "sync")
    after = invoke_json(*search)
    assert after["results"][0]["url"] == before["results"][0]["url"] and after["index"] != before["index"]


@pytest.mark.parametrize("command", ["worker", "desk"])
def test_a_process_that_holds_the_index_keeps_it_in_sync_and_reports_its_age(firm, command, monkeypatch):
    needs.module("opentelemetry.exporter.prometheus")
    monkeypatch.setenv("INBOUNDS_METRICS_TOKEN", "token")
    (firm / "inbounds.toml").write_text(f"{CONFIG}\n[search]\nsync_minutes = 60")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def has_an_age():
        with suppress(httpx.TransportError):
            scraped = httpx.get(f"http://{address}/metrics", headers={"Authorization": "Bearer token"})
            return "inbounds_docs_age_seconds" in scraped.text

    with subprocess.Popen([*COMMAND, command, "--http", address], cwd=firm) as process:
        try:
            wait_for(has_an_age)
        finally:
            process.terminate()
    config = firm / "inbounds.toml"
    assert invoke_json("docs", "search", "export", "--workspace", "acme", "--config", str(config))["results"]


def test_a_word_that_only_a_staff_page_has_gets_a_hint(firm, monkeypatch):
    monkeypatch.chdir(firm)
    invoke("docs", "sync")
    said = invoke("docs", "search", "restart", "--workspace", "acme").stdout
    assert "--audience staff" in said and "worker" not in said
    assert "No page has any of" in invoke("docs", "search", "zebra", "--workspace", "acme").stdout


def test_sync_and_doctor_say_who_can_read_what(firm, monkeypatch):
    monkeypatch.chdir(firm)
    (firm / "help/quota.md").write_text("---\naudience: staff\n---\nRaise it by hand.")
    assert "help/quota.md is for staff only" in invoke("docs", "sync").stderr
    said = [finding["detail"] for finding in invoke_json("doctor", status=None)["findings"]]
    assert {"All customers and staff can read it.", "Only staff can read it."} <= set(said)
