import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from gpustat import bench
from tests.bench.machines import simulate


class Page(HTMLParser):
    def __init__(self, records):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(bench.report(records))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def skeleton(self):
        return [(tag, list(attributes)) for tag, attributes in self.tags]


def record(slowdown=1.0, **options):
    return simulate(np.random.default_rng(1), slowdown=slowdown, workloads=4, **options)


def named(text):
    base = record(model=text)
    texts = {"family": text, "description": text, "unit": text, "device": text}
    rows = [replace(m, name=f"{text}{k}", **texts) for k, m in enumerate(base.measurements)]
    rows[0] = replace(rows[0], problem=text)
    base = bench.Record(
        text, text, {text: text, "gpustat": text}, {text: base.devices["cpu"]}, rows
    )
    return Page({text: base, f"{text} again": base})


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        '"><img src=x onerror=alert(1)>',
        "</title></svg><!--",
        "&lt;{0}'",
    ],
)
def test_names_stay_text(text):
    page, plain = named(text), "x" * len(text)
    assert page.skeleton() == named(plain).skeleton()
    assert page.texts.count(text) == named(plain).texts.count(plain)


def test_the_page_needs_nothing_else():
    html = bench.report({"a": record(), "b": record()})
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", html)


def test_bars_are_in_proportion_to_speed():
    page = Page({"small": record(4), "big": record(model="Another")})
    widths = [
        re.match(r"width:([\d.]+)%", attributes["style"])[1]
        for tag, attributes in page.tags
        if tag == "i"
    ]
    assert widths[:2] == ["25.00", "100.00"]
    assert float(widths[-1]) / float(widths[-2]) == pytest.approx(4, rel=1e-3)
    assert "4x" in page.texts
    assert "From record to record" not in page.texts


def test_versions_of_one_machine_get_lines_and_verdicts():
    page = Page({"v1": record(), "v2": record([2, 1, 1, 1]), "v3": record()})
    lines = [attributes["points"] for tag, attributes in page.tags if tag == "polyline"]
    first, second, third = (float(point.split(",")[1]) for point in lines[0].split())
    assert first == third < second
    assert page.texts.count("slower") == page.texts.count("v3 (faster)") == 1


def test_sizes_are_never_mixed():
    rows = [replace(row, description="Larger") for row in record().measurements]
    page = Page({"a": record(), "b": replace(record(), size="large", measurements=rows)})
    assert "Overall" not in page.texts
    assert page.texts.count("job-0") == 2
