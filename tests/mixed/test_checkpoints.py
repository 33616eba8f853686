import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import InputError
from gpustat.mixed import HalfT, Model
from tests.mixed.cases import briefly, stored_run_model
from tests.support import ROOT

ENDLESS = """
import sys
from tests.mixed.cases import stored_run_model
stored_run_model().gibbs(100_000, 10, 2, rng=1, checkpoint=sys.argv[1], checkpoint_every=0)
"""


def assert_same(actual, expected, compare=assert_array_equal):
    compare(actual.samples, expected.samples)
    compare(actual.to_frame()["estimate"], expected.to_frame()["estimate"])
    compare(actual.pev("A(animal)"), expected.pev("A(animal)"))


def sweeps_in(path):
    with np.load(path) as stored:
        return int(stored["sweeps"])


def test_a_killed_run_resumes_to_the_same_draws(tmp_path):
    model, path = stored_run_model(), tmp_path / "run.npz"
    briefly(model, 4, 0, 2)  # The child then finds the kernels compiled.
    with subprocess.Popen([sys.executable, "-c", ENDLESS, path], cwd=ROOT) as child:
        while child.poll() is None and not (path.exists() and sweeps_in(path) > 20):
            time.sleep(0.02)
        child.kill()
    count = sweeps_in(path) + 10
    assert_same(briefly(model, count, 10, 2, checkpoint=path), briefly(model, count, 10, 2))
    assert [file.name for file in tmp_path.iterdir()] == ["run.npz"]


@pytest.mark.parametrize("family", ["gaussian", "threshold"])
def test_a_run_extends_on_any_device_with_its_own_seed(device, tmp_path, family):
    model, path = stored_run_model(family), tmp_path / "run"
    seed = briefly(model, 4, 2, 2, checkpoint=path, rng=None, device="cpu").seed
    longer = briefly(model, 6, 2, 2, checkpoint=path, rng=None)
    expected = briefly(model, 6, 2, 2, rng=seed, device="cpu")
    assert_same(longer, expected, lambda a, b: assert_allclose(a, b, 1e-8, 1e-9))
    assert_same(briefly(model, 6, 2, 2, checkpoint=path, rng=None), longer)


def test_a_checkpoint_of_format_1_opens_and_goes_on(tmp_path):
    path = shutil.copy(ROOT / "tests/data/mixed/gibbs_checkpoint/format_1.npz", tmp_path)
    stored = briefly(stored_run_model(), 20, 10, 2, checkpoint=path)
    assert stored.heritability("A(animal)").tolist() == pytest.approx(
        [0.462598, 0.496826], abs=1e-6
    )
    assert stored.random["A(animal)"].iloc[-1, 0] == pytest.approx(-0.106262, abs=1e-6)
    longer = briefly(stored_run_model(), 30, 10, 2, checkpoint=path)
    assert_allclose(longer.samples.query("draw < 20"), stored.samples)


def test_another_run_is_refused_and_the_file_is_left_alone(tmp_path, tits):
    path, birds = tmp_path / "run.npz", tits()._equations.records.frame
    same = {"n_samples": 6, "burn_in": 2, "chains": 2, "checkpoint": path}
    briefly(tits(), **same)
    before, is_first = path.read_bytes(), birds.index == 5
    for model, options, message in [
        (tits("tarsus ~ sex + (1 | A(animal))"), {}, "traits and terms"),
        (tits(tarsus=birds["tarsus"] + 0.001 * is_first), {}, "its data"),
        (tits(fosternest=birds["fosternest"].mask(is_first, "A1002")), {}, "its model"),
        (tits(), {"priors": {"residual": HalfT(2)}}, "its priors"),
        (tits(), {"fixed": {"residual": 1}}, "held variances"),
        (tits(tarsus=2 * birds["tarsus"]), {}, "its data"),
        (tits(), {"rng": 2}, r"seed \(1\)"),
        (tits(), {"burn_in": 3}, r"burn_in \(2\)"),
        (tits(), {"chains": 3}, "number of chains"),
        (tits(), {"n_samples": 5}, "n_samples=6 or more"),
    ]:
        with pytest.raises(InputError, match=message):
            briefly(model, **same | options)
    assert path.read_bytes() == before


def test_other_files_are_refused_and_left_alone(tmp_path):
    model, path = Model("y ~ 1", {"y": [1.0, 2, 4]}), tmp_path / "run.npz"
    briefly(model, 4, 0, checkpoint=path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = whole.replace(arrays["trace"].tobytes(), bytes(arrays["trace"].nbytes))
    np.savez(path, **arrays | {"trace": np.array([{}], object)})
    for content in (b"", b"id,y\n1,2\n", whole[:-40], flipped, path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged or is not a checkpoint"):
            model.gibbs(checkpoint=path)
        assert path.read_bytes() == content
    np.savez(path, **arrays | {"version": 2})
    with pytest.raises(InputError, match="later gpustat"):
        model.gibbs(checkpoint=path)
    with pytest.raises(InputError, match="cannot write"):
        model.gibbs(checkpoint=tmp_path / "no/folder")
