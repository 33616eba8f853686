import json
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest

import gpustat
from gpustat import bench
from tests.support import ROOT

STORED = ROOT / "tests/data/bench/version-1.json"


def test_a_record_of_version_1_opens_whole(tmp_path):
    record, content = bench.load(STORED), json.loads(STORED.read_text())
    record.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert again == content  # So the release that wrote it can still open it.
    assert record.measurements[0].median == sorted(content["measurements"][0]["seconds"])[1]
    assert {change.ratio for change in bench.compare(record, record)} == {1}
    assert record.devices["cpu"].model in bench.report({"stored": record})


def test_a_record_of_version_2_opens_whole(tmp_path):
    record = bench.load(stored := STORED.with_name("version-2.json"))
    record.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(stored.read_text())
    assert "memcheck: FAILED" in str(record)
    assert not record.is_right
    assert "simulated GPU" in bench.report({"stored": record})
    with pytest.raises(gpustat.InputError, match="stored has no timed workloads"):
        bench.report({"stored": replace(record, measurements=[])})


def key_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield from key_paths(value[key], (*path, key))


def altered(tmp_path, path, value):
    content = json.loads(STORED.read_text())
    parent = reduce(getitem, path[:-1], content)
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    (file := tmp_path / "altered.json").write_text(json.dumps(content))
    return file


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 3, "version 3.*upgrade"),
        (["version"], "1", "version is not known"),
        (["format"], "other", "not a benchmark record"),
        (["measurements"], [], "no measurements"),
        (["measurements", 0, "seconds", 0], float("nan"), r"seconds\[0\] is not a time"),
        (["measurements", 0, "seconds", 0], ..., "a rate for each ceiling in each round"),
        (["measurements", 0, "name"], "\x1b[2J", "name is not printable"),
        (["measurements", 0, "device"], "cuda:7", "names no device"),
        (["measurements", 1, "name"], "blup", "appears twice"),
    ],
)
def test_damage_is_named(tmp_path, path, value, message):
    with pytest.raises(gpustat.InputError, match=f"altered.json.*{message}"):
        bench.load(altered(tmp_path, path, value))


@pytest.mark.parametrize("value", [..., None, 0, -1, 1e-29, 1e29, 1e308, "", [], {}], ids=repr)
def test_any_altered_value_is_refused_or_harmless(tmp_path, value):
    stored, refused = bench.load(STORED), 0
    for path in list(key_paths(json.loads(STORED.read_text())))[1:]:
        try:
            record = bench.load(altered(tmp_path, path, value))
        except gpustat.InputError:
            refused += 1
        else:
            assert "nan" not in (repr(record) + bench.report({"a": stored, "b": record})).split()
    assert refused


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\x00\x01", b"[" * 10**5, ...], ids=range(5))
def test_other_files_are_refused(tmp_path, content):
    (path := tmp_path / "file").write_bytes(STORED.read_bytes()[:-9] if content is ... else content)
    with pytest.raises(gpustat.InputError, match="not a benchmark record"):
        bench.load(path)


@pytest.mark.parametrize("ending", [".gz", ".bz2", ".xz"])
def test_a_compressed_record_opens(tmp_path, ending):
    record, path = bench.load(STORED), tmp_path / f"record.json{ending}"
    record.save(path)
    assert path.stat().st_size < STORED.stat().st_size / 2
    assert bench.load(path) == record
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(gpustat.InputError, match="cut short"):
        bench.load(path)


def test_a_record_is_not_saved_under_another_formats_name(tmp_path):
    with pytest.raises(gpustat.InputError, match=r"end its name in \.json"):
        bench.load(STORED).save(tmp_path / "record.csv")
    assert not list(tmp_path.iterdir())
