"""Every public name has a numpydoc docstring whose examples hold, and real types."""

import dataclasses
import inspect
import re
import sys
from functools import cached_property
from importlib import import_module
from typing import Any

import pytest
from numpydoc.docscrape import NumpyDocString

import gpustat
from tests.support import assert_examples_hold


def is_ours(value):
    return value.__module__.startswith("gpustat")


def members(owner):
    """The public methods and properties of a class, as plain functions."""
    for name in dir(owner):
        value = inspect.getattr_static(owner, name)
        function = getattr(value, "__func__", getattr(value, "fget", getattr(value, "func", value)))
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, function, isinstance(value, property | cached_property)


def public_names():
    callables, properties = {}, {}
    for part in ["gpustat", *(f"gpustat.{name}" for name in gpustat._PARTS)]:
        module = import_module(part)
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                callables[value] = f"{part}.{name}"
            for member, function, is_property in members(value) if inspect.isclass(value) else ():
                listed = properties if is_property else callables
                listed.setdefault(function, f"{part}.{name}.{member}")
    return callables, properties


CALLABLES, PROPERTIES = public_names()
every_callable = pytest.mark.parametrize("value", CALLABLES, ids=CALLABLES.values())


def parameters_of(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return []
    parameters = inspect.signature(value).parameters.values()
    return [each for each in parameters if each.name not in ("self", "cls") and each.name[0] != "_"]


def names_in(section):
    return [name.strip("\\* ") for entry in section for name in entry.name.split(",")]


def documented_fields(owner):
    texts = [NumpyDocString(inspect.getdoc(base)) for base in owner.__mro__ if is_ours(base)]
    return {name for text in texts for name in names_in(text["Attributes"] + text["Parameters"])}


@every_callable
def test_the_docstring_is_complete(value):
    text = NumpyDocString(inspect.getdoc(value) or "")
    assert text["Summary"]
    assert any(line.startswith(">>>") for line in text["Examples"])
    names = [each.name for each in parameters_of(value)]
    if not inspect.isclass(value):
        assert names_in(text["Parameters"]) == names
        returned = inspect.signature(value).return_annotation
        assert text["Returns"] or text["Yields"] or returned in (None, "None")
    elif dataclasses.is_dataclass(value) or issubclass(value, tuple) or text["Parameters"]:
        assert set(names) <= documented_fields(value)
    else:
        assert text["Attributes"] or not names  # Only the library makes such an object.


def test_properties_have_a_summary():
    assert not [name for function, name in PROPERTIES.items() if not inspect.getdoc(function)]


def is_vague(annotation, scope):
    """Whether it is Any or `object`, by itself, by an alias or as one of a union."""
    if not isinstance(annotation, str):
        annotation = inspect.formatannotation(annotation).replace("typing.", "")
    words = re.split(r" \| ", re.sub(r"^Optional\[(.*)\]$", r"\1", annotation))
    return any(word in ("Any", "object") or scope.get(word) is Any for word in words)


@pytest.mark.parametrize("value", CALLABLES | PROPERTIES, ids=(CALLABLES | PROPERTIES).values())
def test_the_signature_has_real_types(value):
    annotations = {each.name: each.annotation for each in parameters_of(value)}
    if not inspect.isclass(value):
        annotations["return"] = inspect.signature(value).return_annotation
    scope = vars(sys.modules[value.__module__])
    assert not [name for name, annotation in annotations.items() if is_vague(annotation, scope)]


@every_callable
@pytest.mark.usefixtures("one_thread")
def test_the_examples_hold(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_examples_hold(inspect.getdoc(value) or "", CALLABLES[value])
