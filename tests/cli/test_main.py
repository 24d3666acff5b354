import pytest

from mmwin.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("check any", "`image_size` must be even, got 5.", "--image-size must be even, got 5."),
        ("check any", "`epochs` and `batch_size`", "--epochs and --batch-size"),
        ("predict any.pth any.jpg", "`tile` or `score_thr`", "--tile or --score-thr"),
        ("predict any.pth any.jpg", "`image_size`", "`image_size`"),  # an option of other commands
        ("check any", "`config`", "`config`"),  # a positional argument
        ("check any", "image_size: see `mmwin list`", "image_size: see `mmwin list`"),
    ],
)
def test_main_shows_parameter_as_flag(command, message, expected, monkeypatch, get_error):
    def raise_error(args):
        raise InvalidArgumentError(message)

    subcommand = command.split()[0]
    monkeypatch.setattr(f"mmwin.cli.{subcommand}.run_command", raise_error)
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "0")  # `predict` would set it for later tests.
    assert get_error(command) == f"mmwin {subcommand}: {expected}\n"
