import io

import pytest
from click.testing import CliRunner
from rich.console import Console

from inbounds.main import main
from inbounds.output import terminal

HEADINGS = ["Name", "Workspace", "Id", "Problem"]
ROW = ["engineering-escalation", None, "550e8400-e29b-41d4-a716-446655440000", "It was refused " * 6]


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("width", [40, 79, 80, 90, 200])
def test_a_table_breaks_no_word_and_fits_a_terminal(monkeypatch, width, is_terminal):
    screen = Console(
        file=io.StringIO(), width=width, height=24, force_terminal=is_terminal, color_system=None
    )
    monkeypatch.setattr(terminal, "stdout", screen)
    terminal.print_table(HEADINGS, [ROW, []])

    printed = screen.file.getvalue()
    words = [word for word in printed.split() if word.rstrip(":") not in HEADINGS]
    assert words == " ".join(filter(None, ROW)).split()
    if is_terminal:
        assert max(map(len, printed.splitlines())) <= width
    else:
        assert printed.splitlines()[1].split() == words


def test_ctrl_c_ends_any_command_with_status_130(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr("inbounds.commands.tasks.current_config", interrupted)
    assert CliRunner().invoke(main, ["tasks"]).exit_code == 130
