import io

from rich.console import Console

from finetide.system import progress


def test_a_terminal_shows_the_step_and_its_bar_and_a_log_only_a_line(monkeypatch, caplog):
    def shown(is_terminal):
        console = Console(file=io.StringIO(), force_terminal=is_terminal, _environ={})
        monkeypatch.setattr(progress, "console", console)
        monkeypatch.setitem(progress._QUIETLY, "console", console)
        with progress.status("Step train"), progress.progress_bar("Training") as update:
            update(2, 2, "loss 0.5")
        return console.file.getvalue()

    caplog.set_level("INFO", "finetide")
    screen = shown(True)
    assert "Step train…" in screen and "2/2" in screen and "loss 0.5" in screen and not caplog.text
    assert shown(False) == "" and "Training 2/2, loss 0.5" in caplog.text
