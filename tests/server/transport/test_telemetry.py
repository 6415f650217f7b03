import json
import logging
import os
import threading

from inbounds_server.telemetry import LINES_PER_MINUTE, JsonLines, log_as_json


def logged(capsys, *records):
    handler = JsonLines()
    for record in records:
        handler.handle(logging.makeLogRecord({"levelname": "INFO", "created": 0, **record}))
    return [json.loads(line) for line in capsys.readouterr().err.splitlines()]


def test_a_flood_of_one_line_is_cut_short_and_hides_no_other(capsys):
    flood = [{"msg": "request", "fields": {"who": "bot"}}] * (2 * LINES_PER_MINUTE)
    lines = logged(capsys, *flood, {"msg": "request", "fields": {"who": "dana"}})
    assert len(lines) == LINES_PER_MINUTE + 2
    assert "left out" in lines[-2]["note"]
    assert lines[-1]["who"] == "dana"


def test_an_exception_is_logged_without_its_text(capsys):
    try:
        raise ValueError("password=hunter2")
    except ValueError as error:
        (line,) = logged(capsys, {"msg": "It\nfailed", "exc_info": (ValueError, error, error.__traceback__)})
    assert line["error"] == "ValueError"
    assert "test_telemetry.py" in line["stack"]
    assert "hunter2" not in json.dumps(line)


def test_a_python_source_can_log_in_a_format_of_its_own(monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)  # pytest keeps its handlers
    monkeypatch.setattr(logging, "captureWarnings", lambda capture: None)
    log_as_json(packages=())
    line = logging.Formatter("%(process)d %(thread)d").format(logging.makeLogRecord({}))
    assert line == f"{os.getpid()} {threading.get_ident()}"
