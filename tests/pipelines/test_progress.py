import io
import re

from rich.console import Console

from pipelines import progress
from pipelines.progress import print_message, show_progress


def test_message_is_printed_verbatim_on_one_line(capsys):
    text = "[bold]scan[/x] :smile: " + "long " * 40 + "name.jpg"
    print_message(text)
    assert capsys.readouterr() == ("", f"{text}\n")


def test_progress_is_logged_at_intervals_without_a_terminal(capsys, monkeypatch):
    with show_progress("Reading", 1200, done=500) as bar:
        for _ in range(1000):
            bar.advance()
        monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0)
        bar.update(total=2000, note="2 failed")
    assert re.fullmatch(
        r"Reading: 1,500/2,000 files, [\d,.]+ files/s, [\d:]+ left, 2 failed\n", capsys.readouterr().err
    )


def test_terminal_shows_a_bar_and_stdout_is_not_redirected(capsys, monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_console", Console(file=terminal, force_terminal=True, width=100))
    with show_progress("Reading [a]", 4, "pages") as bar:
        bar.advance(2)
        print("a result")
    assert re.search(r"Reading \[a\].*━.*2/4 pages", terminal.getvalue())
    assert capsys.readouterr().out == "a result\n"
