"""Every command that reads a table of numbers can be told its decimal mark."""

import pytest

from gpustat import InputError, io

MILK = [8250, 9400, 7125, 8875, 9010, 7650, 8320, 9985, 7440, 8115, 9230, 8705]


def saved(path, spell):
    rows = (f"{2001 + k};{'ab'[k % 2]};{spell(value)}\n" for k, value in enumerate(MILK))
    path.write_text("year;herd;milk\n" + "".join(rows))
    return path


@pytest.fixture
def doubtful(tmp_path):
    return saved(tmp_path / "doubtful.csv", lambda value: f"{value / 1000:.3f}")


@pytest.mark.parametrize(
    ("decimal", "spell"),
    [(",", str), (".", lambda value: f"{value / 1000:.4f}")],
    ids=["comma", "point"],
)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["bootstrap"], ["milk"]),
        (["permute"], ["milk", "--group", "herd"]),
        (["kalman"], ["--values", "milk", "--arima", "0,1,0"]),
        (["mixed", "milk ~ (1 | herd)"], ["--variance", "herd=1", "--variance", "residual=2"]),
    ],
    ids=["bootstrap", "permute", "kalman", "mixed"],
)
def test_the_option_settles_the_refusal(run, tmp_path, doubtful, before, after, decimal, spell):
    status, _, err = run(*before, doubtful, *after)
    assert status == 2
    assert "--decimal" in err
    settled = run(*before, doubtful, *after, "--decimal", decimal)
    assert settled[:2] == (0, run(*before, saved(tmp_path / "plain.csv", spell), *after)[1])


def test_read_series_takes_it_too(doubtful):
    assert io.read_series(doubtful, values=["milk"], decimal=",")["milk"].tolist() == MILK
    with pytest.raises(InputError, match="decimal must be one of"):
        io.read_series(doubtful, decimal="comma")
