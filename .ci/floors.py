"""Prints pip constraints that hold each dependency at the lowest version in pyproject.toml."""

import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
pinned = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "constraints.txt").read_text()))
floors = {
    match[1]: match[2]
    for requirement in chain(project["dependencies"], *extras.values())
    if (match := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement))
}
# The tests' own tools have no floors, and stay at their usual versions.
tools = {name: version for name, version in pinned.items() if name in extras["test"]}
for name, version in (tools | floors).items():
    print(f"{name}=={version}")
