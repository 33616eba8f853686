"""One self-contained page that compares machines, or follows one machine through versions."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from statistics import geometric_mean
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from gpustat._errors import InputError
from gpustat.bench import _charts, _formatting
from gpustat.bench._ceilings.probes import PROBES
from gpustat.bench._charts import Bar, tag
from gpustat.bench._compare import judge
from gpustat.bench._entries import Hardware, Measurement
from gpustat.bench._record import Record

_TITLE = "gpustat benchmark"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Workload(NamedTuple):
    """A workload at one size."""

    family: str
    name: str
    description: str
    unit: str


class _Entry(NamedTuple):
    """One device of one record."""

    number: int
    label: str
    record: Record
    hardware: Hardware
    machine: tuple[str, str, str]  # Entries that share it form one machine's history.
    workloads: dict[_Workload, Measurement]


def report(records: Mapping[str, Record]) -> str:
    """Chart records in one web page, which has no scripts and fetches nothing.

    The page shows each device's ceilings, every workload, and each family's speed against the first
    record. Records of the same hardware also get a line through time.

    Parameters
    ----------
    records : mapping of str to Record
        The records under the names that the page is to show. Give one machine's oldest first.

    Returns
    -------
    str
        The page's HTML.

    Examples
    --------
    >>> from gpustat import bench
    >>> record = bench.run("bootstrap-mean", size="quick", rounds=1, device="cpu")
    >>> bench.report({"today": record})[:15]
    '<!doctype html>'
    """
    if not records:
        raise InputError("a report needs at least one record")
    if untimed := [name for name, record in records.items() if not record.measurements]:
        raise InputError(f"{untimed[0]} has no timed workloads to chart; print that record instead")
    entries = _split(records)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", _TITLE),
        tag("style", files(__package__).joinpath("report.css").read_text(encoding="utf-8")),
    )
    parts = *_overview(entries), *_histories(entries), *_ceilings(entries), *_workloads(entries)
    page = tag("html", head, tag("body", tag("h1", _TITLE), _legend(entries), *parts), lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _split(records: Mapping[str, Record]) -> list[_Entry]:
    entries: list[_Entry] = []
    for name, record in records.items():
        for device, hardware in record.devices.items():
            if not hardware.ceilings:
                continue
            label = f"{name} ({device})" if len(record.devices) > 1 else name
            workloads = {
                _Workload(m.family, m.name, m.description, m.unit): m
                for m in record.measurements
                if m.device == device
            }
            machine = device, hardware.model, record.size
            entries.append(_Entry(len(entries), label, record, hardware, machine, workloads))
    return entries


def _section(title: str, text: str, cards: list[Element], width: str = "") -> list[Element]:
    grid = tag("div", *cards, class_=f"cards {width}")
    return [tag("h2", title), tag("p", text), grid] if cards else []


def _legend(entries: list[_Entry]) -> Element:
    rows = [
        tag("tr", *(tag("th", title) for title in ("Record", "Device", "Size", "Date", "Software")))
    ]
    for entry in entries:
        software = entry.record.software
        versions = (tag("small", f"{name} {version}") for name, version in software.items())
        details = tag("details", tag("summary", f"gpustat {software.get('gpustat')}"), *versions)
        cells = entry.hardware.model, entry.record.size, entry.record.created, details
        name = tag("td", _charts.swatch(entry.number), entry.label)
        rows.append(tag("tr", name, *(tag("td", cell) for cell in cells)))
    return tag("div", tag("table", *rows), class_="scroll")


def _relative_speeds(entries: list[_Entry]) -> dict[str, tuple[list[float], int]]:
    """By family, each entry's speed relative to the first, and the workloads that count."""
    families: dict[str, list[_Workload]] = {}
    for workload in entries[0].workloads:
        if all(
            workload in entry.workloads and not entry.workloads[workload].problem
            for entry in entries
        ):
            families.setdefault(workload.family, []).append(workload)

    def speed(entry: _Entry, workloads: list[_Workload]) -> float:
        return geometric_mean(
            entry.workloads[workload].throughput / entries[0].workloads[workload].throughput
            for workload in workloads
        )

    return {
        name: ([speed(entry, workloads) for entry in entries], len(workloads))
        for name, workloads in families.items()
    }


def _overview(entries: list[_Entry]) -> list[Element]:
    cards = []
    for size in dict.fromkeys(entry.record.size for entry in entries):
        alike = [entry for entry in entries if entry.record.size == size and entry.workloads]
        for family, (speeds, count) in (_relative_speeds(alike) if len(alike) > 1 else {}).items():
            rows = [
                Bar(entry.label, entry.number, speed, f"{_formatting.digits(speed)}x")
                for entry, speed in zip(alike, speeds, strict=True)
            ]
            cards.append(_charts.bars(family, f"{count} workload(s), {size} sizes", rows))
    text = "Speed against the first, as a geometric mean over the workloads that all got right."
    return _section("Overall", text, cards, "narrow")


def _histories(entries: list[_Entry]) -> list[Element]:
    cards = []
    for machine in dict.fromkeys(entry.machine for entry in entries):
        runs = [entry for entry in entries if entry.machine == machine]
        if len(runs) > 1 and (speeds := _relative_speeds(runs)):
            lines = {family: values for family, (values, _) in speeds.items()}
            device, model, size = machine
            steps = [entry.label.removesuffix(f" ({device})") for entry in runs]
            cards.append(_charts.lines(model, f"{device}, {size} sizes", steps, lines))
    text = (
        "Speed against the first record of the same hardware; higher is faster. A busy machine "
        "moves these lines too, so below a workload is marked only if noise cannot explain it."
    )
    return _section("From record to record", text, cards, "wide")


def _ceilings(entries: list[_Entry]) -> list[Element]:
    cards = []
    for name, probe in PROBES.items():
        rates = [(entry, entry.hardware.ceilings[name]) for entry in entries]
        rows = [
            Bar(entry.label, entry.number, rate, _formatting.metric_rate(rate, probe.unit))
            for entry, rate in rates
        ]
        cards.append(_charts.bars(probe.title, "", rows))
    text = "The best that each device reached in loops that are bound by one resource."
    return _section("Ceilings", text, cards, "narrow")


def _workloads(entries: list[_Entry]) -> Iterator[Element]:
    workloads = dict.fromkeys(workload for entry in entries for workload in entry.workloads)
    text = (
        "Median throughput, with a whisker from the slowest round to the fastest. Below it are "
        "a call's time, and its share of the ceiling that binds it."
    )
    for family in dict.fromkeys(workload.family for workload in workloads):
        cards = [
            _charts.bars(workload.name, workload.description, list(_bars(workload, entries)))
            for workload in workloads
            if workload.family == family
        ]
        yield from _section(family, text, cards)


def _bars(workload: _Workload, entries: list[_Entry]) -> Iterator[Bar]:
    earlier: dict[tuple[str, ...], Measurement] = {}
    for entry in entries:
        if not (measurement := entry.workloads.get(workload)):
            continue
        if measurement.problem:
            yield Bar(entry.label, entry.number, 0, "", "No score", alert=measurement.problem)
            continue
        share, ceiling = entry.record.share(measurement)
        notes = [
            _formatting.duration(measurement.median),
            f"spread {_formatting.percent(measurement.spread)}",
        ]
        if ceiling:
            notes.append(f"{_formatting.percent(share)} of {PROBES[ceiling].title.lower()}")
        notes.append(f"compile {measurement.compile_seconds:.2f} s")
        if measurement.transfer_seconds:
            notes.append(f"transfer {_formatting.duration(measurement.transfer_seconds)}")
        verdict = judge(earlier.get(entry.machine), measurement).verdict
        earlier[entry.machine] = measurement
        yield Bar(
            entry.label + " (faster)" * (verdict == "faster"),
            entry.number,
            measurement.throughput,
            _formatting.rate(measurement.throughput, measurement.unit),
            ", ".join(notes),
            span=(
                measurement.amount / max(measurement.seconds),
                measurement.amount / min(measurement.seconds),
            ),
            alert="slower" * (verdict == "slower"),
        )
