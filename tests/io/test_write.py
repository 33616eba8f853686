import csv
import itertools
import os

import numpy as np
import pandas as pd
import pytest

from gpustat.io import read_table
from gpustat.io._files.write import Drafts, draft, write_table, write_text
from gpustat.io._sequences.columns import safe


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")

    def interrupted():
        with draft(path) as file:
            file.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="it needs links, modes and pipes")
def test_links_private_files_and_pipes_stay_what_they_are(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    write_text("new", link)
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text("through", pipe)
        assert reader.read() == "through"


def test_text_like_a_formula_stays_text(tmp_path):
    texts = ["=1+1", " =1", "+1", "-A1", "@x", "-5", "a=b"]
    frame = pd.DataFrame({"=id": texts, "kind": pd.Categorical(texts), 3: -1.5})
    write_table(frame, tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    wanted = ["'=1+1", "' =1", "'+1", "'-A1", "'@x", "-5", "a=b"]
    assert (header, rows) == (["'=id", "kind", "3"], [[text, text, "-1.5"] for text in wanted])
    assert frame["=id"].tolist() == texts


def test_names_like_a_formula_stay_text_in_tables_of_alignments():
    names = "=1+1", '"=1"', "-A1", "a-b=c"
    assert list(map(safe, names)) == ["%3D1+1", '%22=1"', "%2DA1", "a-b=c"]


@pytest.mark.parametrize("failing", range(5))
def test_a_failure_while_files_are_renamed_changes_nothing(tmp_path, monkeypatch, failing):
    paths = [tmp_path / name for name in ("a", "b", "obsolete")]
    for path in paths:
        path.write_text("old")
    replace, moves = os.replace, itertools.count()

    def move(source, target):
        assert len({path.read_text() for path in paths if path.exists()}) <= 1
        if next(moves) == failing:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", move)
    with Drafts(paths.__contains__) as drafts:
        drafts.collect()
        for path in paths[:2]:
            write_text("new", path)
        with pytest.raises(KeyboardInterrupt):
            drafts.publish(paths[2:])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * 3


def test_what_is_compressed_by_zstd_is_read_back(tmp_path):
    write_table(pd.DataFrame({"x": [1.5, 2]}), path := tmp_path / "out.csv.zst")
    assert path.read_bytes()[:4] == b"\x28\xb5\x2f\xfd"  # The magic number of RFC 8878.
    assert read_table(path)["x"].tolist() == [1.5, 2]


@pytest.mark.parametrize("columns", [slice(None), ["gaps"], ["name"]])
def test_a_table_is_written_as_pandas_writes_it(tmp_path, columns):
    rng = np.random.default_rng(0)
    edges = [0, -0.0, np.inf, np.nan, 1e-4, 9.99999999999e-5, 9_999_999_999.7, 0.99999999999, 1e9]
    frame = pd.DataFrame(
        {
            "any size": np.append(rng.normal(size=291) * 10.0 ** rng.integers(-9, 14, 291), edges),
            "narrow": rng.random(300, np.float32),
            "gaps": [1.5, np.nan, -2] * 100,
            "count": pd.array([1, None, -(2**62)] * 100),
            "name": ['a "b"', None, "c,d\n"] * 100,
            "level": pd.Categorical([-1.5, None, 2] * 100),
            "flag": [True, False, True] * 100,
            "mixed, of all": [1, True, None] * 100,
            "day": pd.to_datetime(["2020-01-01", None, "2020-03-01"] * 100),
            "hour": pd.date_range("2020", periods=300, freq="h", tz="UTC"),
            "quarter": pd.period_range("2020", periods=300, freq="Q"),
        }
    ).loc[:, columns]
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == frame.to_csv(index=False, float_format="%.10g")
