"""Public classes pickle under their public names, and are otherwise as they were."""

import copy
import inspect
import io
import pickle
from importlib import import_module

import numba
import numpy as np
import pytest

import gpustat
from gpustat import resample

PACKAGES = ["gpustat", *(f"gpustat.{part}" for part in gpustat._PARTS if part != "io")]


def classes_of(package):
    module = import_module(package)
    return {name: v for name in module.__all__ if isinstance(v := getattr(module, name), type)}


def loaded_with_names(value):
    """The value after a round trip, and the globals that its pickle names."""
    names = []

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.append(f"{module}.{name}")
            return super().find_class(module, name)

    loaded = Unpickler(io.BytesIO(pickle.dumps(value))).load()
    return loaded, [name for name in names if name.startswith("gpustat")]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_class_has_its_public_name_and_its_source(package):
    classes = classes_of(package)
    assert classes
    for name, value in classes.items():
        assert loaded_with_names(value) == (value, [f"{package}.{name}"])
        assert f"class {name}" in inspect.getsource(value)


def test_a_result_names_no_private_module():
    result = resample.bootstrap((np.arange(9.0),), "mean", n_resamples=999, rng=1)
    loaded, names = loaded_with_names(result)
    assert names == ["gpustat.resample.BootstrapResult", "gpustat.resample.ConfidenceInterval"]
    assert repr(loaded) == repr(copy.deepcopy(result)) == repr(result)
    assert repr(pickle.loads(pickle.dumps(result, protocol=2))) == repr(result)


def test_numba_takes_a_public_named_tuple():
    widen = numba.njit(lambda ends: resample.ConfidenceInterval(ends.low - 1, ends.high + 1))
    assert widen(resample.ConfidenceInterval(1.0, 2.0)) == resample.ConfidenceInterval(0, 3)
