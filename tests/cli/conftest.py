import pytest

from mmwin.cli import main
from mmwin.engine import launch


@pytest.fixture
def resolve_config(monkeypatch):
    """A function that returns the config that `mmwin train ARGUMENTS` would train."""

    class ConfigResolved(Exception):
        pass

    def raise_config(cfg, **options):
        raise ConfigResolved(cfg)

    def resolve_config(command):
        monkeypatch.setattr(launch, "train", raise_config)
        monkeypatch.setattr("mmwin.engine.training_config.require_data", lambda *args: None)
        with pytest.raises(ConfigResolved) as resolved:
            main(["train", *command.split()])
        return resolved.value.args[0]

    return resolve_config


@pytest.fixture
def get_error(capsys):
    """A function that runs a failing command and returns its error message."""

    def get_error(command):
        with pytest.raises(SystemExit, match="1"):
            main(command.split())
        return capsys.readouterr().err

    return get_error
