"""Distance matrices from files, and the commands that test them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import InputError, io, resample
from tests.support import case

FOLDER = case("resample/community")
SQUARE = [[0, 0.5, 0.25, 1.5], [0.5, 0, 0.75, 2], [0.25, 0.75, 0, 0], [1.5, 2, 0, 0]]
ROWS = "a 0 .5 .25 1.5\nb .5 0 .75 2\nc .25 .75 0 0\nd 1.5 2 0 0\n"
LOWER = "b .5\nc .25 .75\nd 1.5 2 0\n"
LAYOUTS = {
    "QIIME": f" a b c d\n{ROWS}".replace(" ", "\t"),
    "write.table": f'"a" "b" "c" "d"\n{ROWS}',
    "German, with a title": f"Abstand\n\nid a b c d\n{ROWS}".replace(" ", ";").replace(".", ","),
    "other order": "id d a b c\na 1.5 0 .5 .25\nb 2 .5 0 .75\nc 0 .25 .75 0\nd 0 1.5 2 0\n",
    "mothur's square": f"4\n{ROWS}",
    "mothur's triangle": f"4\na \n{LOWER}".replace(" ", "\t"),
    "spaces": f"  4\na\n{LOWER}",
    "R's print": f"  a b c\n{LOWER}",
    "diagonal": "a,0\nb,.5,0\nc,.25,.75,0\nd,1.5,2,0,0\n",
    "NA above": ",a,b,c,d\na,NA,NA,NA,NA\nb,.5,NA,NA,NA\nc,.25,.75,NA,NA\nd,1.5,2,0,NA\n",
    "zeros above": ",a,b,c,d\na,0,0,0,0\nb,.5,0,0,0\nc,.25,.75,0,0\nd,1.5,2,0,0\n",
    "upper": ",a,b,c,d\na,,.5,.25,1.5\nb,,,.75,2\nc,,,,0\nd,,,,\n",
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text):
    Path("d.txt").write_text(text)
    return io.read_distances("d.txt")


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("labels", ["abcd", "0123"])
def test_layouts(name, labels):
    text = LAYOUTS[name].replace("id", "ID").replace("Abstand", "TITEL")
    matrix = read(text.translate(str.maketrans("abcd", labels)))
    assert matrix.index.tolist() == matrix.columns.tolist() == list(labels)
    assert matrix.to_numpy().tolist() == SQUARE


def test_a_header_may_be_in_another_case_or_spelled_as_r_names_columns():
    assert read(f"A B C D\n{ROWS}").to_numpy().tolist() == SQUARE
    assert read(f"X1.a b c d\n1-{ROWS}").columns.tolist() == ["1-a", "b", "c", "d"]


def test_a_square_without_labels():
    np.savetxt("d.txt", SQUARE)
    pd.testing.assert_frame_equal(io.read_distances("d.txt"), pd.DataFrame(SQUARE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"5\na\n{LOWER}", "announces 5"),
        (f"5\n{ROWS}", "announces 5"),
        (LOWER, "first sample"),
        (f"id a b c e\n{ROWS}", "differ in"),
        (ROWS.replace("b .5", "b x"), "line 2: 'x' is not"),
        (ROWS.replace("b .5", "b NA"), "line 2: distance 1 is missing"),
        (ROWS.replace("b", "a"), "on two rows"),
        (ROWS.partition("\n")[2], "neither a square"),
        ("a b .5\na c .25\nb c .75\n", "not a finite number"),
        (".5\n.25 .75\n1.5 2 3\n1 2 3 4\n", "label"),
        (f"{ROWS}end\n", "line 5: 'end' has no"),
        ("", "at least 3"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_commands_match_samples_by_label(run):
    bray, plots = (
        pd.read_csv(FOLDER / name, index_col=0) for name in ("distances.csv", "samples.csv")
    )
    plots["code"] = pd.factorize(plots["soil"], sort=True)[0]
    header, *rows = plots[::-1].rename_axis("sample-id").to_csv(sep="\t").splitlines()
    types = "#q2:types\tcategorical\tcategorical\tnumeric\tcategorical\tnumeric\tcategorical"
    Path("meta.tsv").write_text("\n".join([header, types, *rows]))
    args = "permanova", FOLDER / "distances.csv", "depth + code"
    status, output, _ = run(
        *args, "meta.tsv", "--strata", "block", "--pairwise", "code", "--out", "o"
    )
    test = resample.permanova(
        bray, "depth + soil", plots, scheme=resample.Strata(plots["block"]), rng=0
    )
    assert (status, "Dispersion by code" in output, len(pd.read_csv("o/pairwise.csv"))) == (
        0,
        True,
        3,
    )
    assert_allclose(pd.read_csv("o/terms.csv")[["ss", "pvalue"]].T, [test.ss, test.pvalue])
    assert_allclose(pd.read_csv("o/dispersion.csv")["pvalue"], test.dispersion["soil"].pvalue)
    plots.to_csv("coded.csv")
    run(*args[:2], "C(code)", "coded.csv", "--pairwise", "code", "--out", "o")
    assert Path("o/pairwise.csv").read_text().splitlines()[1].startswith("0,1,")
    plots[1:].to_csv("fewer.csv")
    assert "no row for 1 sample(s), such as 's1'" in run(*args, "fewer.csv")[2]

    (bray**2).iloc[::-1, ::-1].to_csv("squares.csv")
    options = "--data", FOLDER / "samples.csv", "--strata", "block", "--method", "spearman"
    assert run("mantel", args[1], "squares.csv", *options, "--out", "m.csv")[0] == 0
    assert_allclose(pd.read_csv("m.csv")[["statistic", "pvalue"]], [[1, 1e-4]])
