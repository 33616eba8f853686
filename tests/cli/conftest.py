import pytest

from gpustat._cli import main


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its exit status, output and errors."""

    def command(*args):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, args)))
        return ending.value.code, *capsys.readouterr()

    return command
