"""A pytest plugin that gathers the rows of each test, prints them, and stores them."""

import re
from collections import defaultdict
from dataclasses import replace

import pytest

from benchmarks import store
from gpustat.bench import Outcome


class Collector:
    def __init__(self, folder):
        self.rows = defaultdict(list)  # By test.
        self._folder, self._run = folder, store.this_run()
        self._collected = defaultdict(list)  # By file, before -k leaves any out.
        self._outcomes = defaultdict(dict)  # By file, and then by the test's name.

    def pytest_itemcollected(self, item):
        self._collected[item.path].append(item.name)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if self._folder and (report.when == "call" or not report.passed):
            rows = self.rows[item] if report.passed else []
            self._store(item, Outcome(item.name, report.outcome, figures=rows))
        return report

    def _store(self, item, outcome):
        """At once, so that a run that is cut short keeps what it has measured."""
        name = item.path.stem.removeprefix("test_")
        title = re.split(r"[.:]\s|\.$|\n", item.module.__doc__ or name.capitalize())[0]
        folder, tests = self._folder / name, self._collected[item.path]
        # A test that is named on the command line is collected without its neighbours.
        if any("::" in argument for argument in item.config.args):
            tests = [earlier.name for earlier, _ in store.current(folder)] + tests
        self._outcomes[item.path][item.name] = outcome
        outcomes = {test: Outcome(test, "skipped") for test in tests} | self._outcomes[item.path]
        store.add(folder, replace(self._run, title=title, outcomes=list(outcomes.values())))

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("ratios")
        versions = (f"{name} {version}" for name, version in self._run.software.items())
        terminalreporter.line(", ".join([self._run.devices["cpu"].model, *versions]))
        for row in (row for rows in self.rows.values() for row in rows):
            verdict = "met" if row.is_met else "MISSED"
            terminalreporter.line(f"{row.name:<50}{row.text:<48}target {row.target:<11}{verdict}")
