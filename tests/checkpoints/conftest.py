import pytest

from mmwin.checkpoints import loader


@pytest.fixture
def log_lines(monkeypatch):
    """The lines that the loader has logged."""
    lines = []
    monkeypatch.setattr(loader, "print_log", lambda line, logger: lines.append(line))
    return lines
