"""The reference cases as models."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from gpustat import io
from gpustat.mixed import Model
from tests.support import case, expected

TITS = "tarsus ~ sex + hatchdate + (1 | A(animal)) + (1 | fosternest)"
TIT_VARIANCES = {"A(animal)": 0.44, "fosternest": 0.07, "residual": 0.35}

# Each formula, and our names for the terms that the case names otherwise.
FIELD_DATA = {
    "milk_repeatability": (
        "I(milk / 1000) ~ C(lact) + log(dim) + (1 | A(id)) + (1 | id) + (1 | herd)",
        {"animal": "A(id)", "pe": "id"},
    ),
    "milk_bivariate": ("milk + fat ~ C(herd) + (1 | A(id))", {"animal": "A(id)"}),
    "milk_two_lactations_missing": (
        ["milk1 ~ C(herd1) + (1 | A(id))", "milk2 ~ C(herd2) + (1 | A(id))"],
        {"animal": "A(id)"},
    ),
    "bluetit_animal": (TITS, {"animal": "A(animal)"}),
    "lme4_sleepstudy_slope": ("Reaction ~ Days + (Days | Subject)", {}),
    "lme4_penicillin_crossed": ("diameter ~ (1 | plate) + (1 | sample)", {}),
    "lme4_dyestuff2_boundary": ("Yield ~ (1 | Batch)", {}),
}


def reference_model(name, formula, pedigree=None, **options):
    folder, relations = case(f"mixed/{name}"), {}
    if "A(" in str(formula):
        relations["A"] = io.read_pedigree(folder / "pedigree.csv", **pedigree or {})
    return Model(formula, pd.read_csv(folder / "data.csv"), relations=relations, **options)


def field_case(name):
    """The model, and the answers under our names for the terms."""
    (formula, terms), answers = FIELD_DATA[name], expected(f"mixed/{name}")["dense"]
    for key in ("varcomp", "random"):
        answers[key] = {terms.get(term, term): value for term, value in answers[key].items()}
    errors = {}
    for key, value in answers["varcomp_se_AI"].items():
        term, i, j = key.replace("[", ",").rstrip("]").split(",")
        errors[terms.get(term, term), int(i), int(j)] = np.nan if value is None else value
    return reference_model(name, formula), answers | {"varcomp_se_AI": errors}


def assert_close(found, wanted, tolerance=1e-8):
    """Relative to the largest value."""
    wanted = np.asarray(wanted, float)
    assert_allclose(
        np.reshape(found, wanted.shape), wanted, 0, tolerance * np.abs(wanted).max() + 1e-300
    )


def assert_predictions(frames, answers, key, tolerance):
    for term, answer in answers["random"].items():
        assert_close(frames(term).loc[list(map(str, answer["ids"]))], answer[key], tolerance)
