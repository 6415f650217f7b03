import io

import pytest
from rich.console import Console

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
    assert max(map(len, printed.splitlines())) <= width or not is_terminal
