"""Opens a stored record, which may come from anyone, and refuses one that is damaged or newer."""

import json
import re
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.bench._ceilings.probes import PROBES
from gpustat.bench._entries import STATUSES
from gpustat.bench._record import ADDED_IN_VERSION_2, FORMAT, VERSION, Record
from gpustat.io._files.lines import reading

MAX_BYTES = 10**8  # After decompression. A record of the most rounds takes a tenth of it.
# No real figure lies outside these, and no product of a few such figures overflows.
_SMALLEST, _LARGEST = 1e-30, 1e30
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def load(path: FilePath) -> Record:
    """Open a stored record.

    Parameters
    ----------
    path : str or path-like
        A file that `Record.save` or `gpustat-engine bench --json` wrote, compressed or not.

    Returns
    -------
    Record
        The record as it was saved.

    Raises
    ------
    InputError
        If the file is damaged, is no record, or is in a format newer than this release.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
    >>> record.save("today.json")
    >>> bench.load("today.json") == record
    True
    """
    from xopen import xopen

    with reading(path), xopen(path, "rb", threads=0) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is not a benchmark record: it holds over {MAX_BYTES:,} bytes")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a benchmark record, or is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a benchmark record; 'bench --json FILE' saves one")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {VERSION}; "
            "upgrade gpustat-engine"
        )
    try:
        _require(version in (1, VERSION), "its version is not known")
        record = _build(Record, content, "record")
        _check_consistency(record)
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return record


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def _build(kind: Any, value: Any, location: str) -> Any:
    """`value` as the type `kind`."""
    if kind is str:  # A control character could command the terminal that shows it.
        is_text = isinstance(value, str) and not _UNPRINTABLE.search(value)
        _require(is_text, f"{location} is not printable text")
        return value
    if kind is float:
        is_sane = type(value) in (int, float) and (value == 0 or _SMALLEST < value < _LARGEST)
        _require(is_sane, f"{location} is not a time, rate or count")
        return float(value)
    if kind is bool:
        _require(isinstance(value, bool), f"{location} is not true or false")
        return value
    if get_origin(kind) is list:
        _require(isinstance(value, list), f"{location} is not a list")
        return [_build(get_args(kind)[0], item, f"{location}[{i}]") for i, item in enumerate(value)]
    _require(isinstance(value, dict), f"{location} is missing, or is not an object")
    if is_dataclass(kind) and isinstance(kind, type):
        absent = set(ADDED_IN_VERSION_2) - value.keys() if kind is Record else ()
        types = {field.name: field.type for field in fields(kind) if field.name not in absent}
        return kind(**{k: _build(types[k], value.get(k), f"{location}.{k}") for k in types})
    return {
        _build(str, key, f"a key of {location}"): _build(
            get_args(kind)[1], item, f"{location}.{key}"
        )
        for key, item in value.items()
    }


def _check_consistency(record: Record) -> None:
    _require(record.measurements or record.outcomes, "it has no measurements")
    for outcome in record.outcomes:
        _require(outcome.status in STATUSES, f"{outcome.name} has an unknown status")
    for name, hardware in record.devices.items():
        if not hardware.ceilings and all(row.device != name for row in record.measurements):
            continue
        is_whole = hardware.ceilings.keys() == PROBES.keys() and all(hardware.ceilings.values())
        _require(is_whole, f"{name} needs a positive ceiling for each of {', '.join(PROBES)}")
    seen = set()
    for measurement in record.measurements:
        label = f"{measurement.name} on {measurement.device}"
        _require(measurement.device in record.devices, f"{label} names no device of the record")
        _require(label not in seen, f"{label} appears twice")
        seen.add(label)
        if not measurement.problem:
            _require(
                measurement.amount and measurement.seconds and all(measurement.seconds),
                f"{label} lacks its times",
            )
            _require(
                measurement.demand.keys() <= PROBES.keys(), f"{label} names an unknown ceiling"
            )
            is_whole = all(
                len(row) == len(measurement.seconds) and all(row)
                for row in measurement.rates.values()
            )
            is_whole &= measurement.rates.keys() == PROBES.keys()
            _require(is_whole, f"{label} needs a rate for each ceiling in each round")
