import sys

import pytest

import gpustat
from gpustat._backend import host
from gpustat._backend.blas import _libraries, blas_threads
from tests.support import python


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}),
        ("0::/hidden/from/the/container", {"memory.max": 5000}),
        ("3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 5000}),
    ],
)
def test_a_control_group_limits_the_memory(monkeypatch, tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "GROUPS", tmp_path)
    assert host.memory.__wrapped__() == 5000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_ulimit_counts_in_the_budget(kind):
    code = f"""
        import resource, gpustat
        resource.setrlimit(resource.{kind}, (3 * 10**9,) * 2)
        try:
            with gpustat.config(memory="100GB", threads=1):
                gpustat.resample.bootstrap(([1, 2, 4],), "mean", n_resamples=400_000_000)
        except gpustat.InputError as error:
            print(error)
    """
    assert "ulimit" in python(code, OPENBLAS_NUM_THREADS="1")


def test_overlapping_calls_give_blas_its_threads_back():
    def threads():
        return {info["num_threads"] for info in _libraries().info()}

    with _libraries().limit(limits=3), gpustat.config(threads=1):
        first, second = blas_threads(), blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {3}
