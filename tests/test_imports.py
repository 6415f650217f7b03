"""What import-linter, which holds the layers, cannot say."""

import ast
import os
import subprocess
import sys

from tests.support.firm import make_firm
from tests.support.needs import ROOT


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]


def test_the_rules_import_no_clock_and_no_io():
    assert set(imported_by(ROOT / "common/inbounds_common/contract/budget.py")) == {
        "dataclasses",
        "enum",
        "inbounds_common",
    }


def test_the_relay_imports_nothing_of_ours_because_the_desktop_bundle_holds_it_alone():
    imported = set(imported_by(ROOT / "cli/inbounds/relay.py"))
    assert imported - sys.stdlib_module_names == {"httpx2", "truststore"}


def test_the_core_loads_no_web_or_number_library():
    modules = ", ".join(f"inbounds_server.core.{path.stem}" for path in ROOT.glob("server/*/core/[a-z]*.py"))
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "inbounds_server.core.gate" in loaded
    assert {"mcp", "starlette", "httpx", "httpx2", "numpy"} & set(loaded) == set()


def test_showing_a_packet_listing_notes_and_listing_skills_load_no_mcp():
    modules = "inbounds.output.packets, inbounds.admin.skills, inbounds_desk.helpdesks.inbox"
    program = f"import sys, {modules}; sys.exit('mcp' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_server_starts_without_numpy(tmp_path):
    program = """import sys
sys.modules["numpy"] = None  # as if it were not installed
import inbounds.main
inbounds.main.main(["serve"], standalone_mode=False)
print("served", file=sys.stderr)"""
    options = {
        "env": {**os.environ, "INBOUNDS_TOKEN": make_firm(tmp_path).key("workspace", "acme")[1]},
        "cwd": tmp_path,
        "input": "",
    }
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True, **options
    )
    assert ran.stderr.splitlines()[-1] == "served"
