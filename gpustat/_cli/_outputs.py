"""The files that a command writes.

A command declares each output with an option from here (`table`, `plot`, `file` or `folder`), and
writes it with a function of `gpustat.io._files.write`. Any other parameter that is a path counts
as an input. Every command is wrapped by `guard`, which does the rest:

- Before the work, it refuses an ending that would not be honoured, and an output that is also an
  input or another output. It makes the folder.
- During the work, files wait as drafts, and a closed standard output stops nothing.
- When the command returns, its files appear together, and the rest of an earlier run's leave the
  folder. If it raises, nothing changes.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from functools import wraps
from importlib.util import find_spec
from itertools import combinations, product
from pathlib import Path
from typing import Any

import click

from gpustat._cli._ledger import Ledger
from gpustat._errors import InputError
from gpustat.io._files.endings import SEPARATORS, require_ending
from gpustat.io._files.write import Drafts, is_stream

_PICTURES = ".png", ".svg", ".pdf"
_PLINK = ".bed", ".bim", ".fam", ".BED", ".BIM", ".FAM"


def file(name: str, help: str, *endings: str, is_text: bool = True) -> Callable[..., Any]:
    """An option for a file in one of the formats of `endings`. Text may be compressed."""
    kind = _File(lambda path: require_ending(path, endings, is_text=is_text))
    return click.option(name, type=kind, help=help)


def table(name: str, help: str) -> Callable[..., Any]:
    return file(name, help, *SEPARATORS)


def plot(help: str) -> Callable[..., Any]:
    return click.option("--plot", type=_File(_require_picture), help=help)


def folder(*tables: str) -> Callable[..., Any]:
    """The option --out, for a folder that gets NAME.csv for some of these names."""
    return click.option("--out", type=_Folder(tables), help="A folder for CSV files.")


class _File(click.Path):
    def __init__(self, check: Callable[[Path], None]) -> None:
        super().__init__(dir_okay=False, path_type=Path)
        self.check = check


class _Folder(click.Path):
    def __init__(self, tables: Sequence[str]) -> None:
        super().__init__(file_okay=False, path_type=Path)
        self.names = [f"{name}.csv" for name in tables]


def _require_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise InputError("the name for --plot must end in .png, .svg or .pdf")
    if not find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib, which the extra 'plot' installs")


def guard(command: click.Command) -> click.Command:
    """Make a command, or each one of a group, keep the rules for its outputs."""
    for member in getattr(command, "commands", {}).values():
        guard(member)
    work: Any = command.callback

    @wraps(work)
    def guarded(**given: Any) -> Any:
        run = _Run(command, given)
        writes = run.outputs or given.get("out")  # A study writes its own folder.
        return run.perform(lambda: work(**given)) if writes else work(**given)

    command.callback = guarded
    return command


class _Run:
    """The paths that one call of a command reads and writes."""

    def __init__(self, command: click.Command, given: dict[str, Any]) -> None:
        self.command = str(command.name)
        self.inputs: list[Path] = []
        self.outputs: list[tuple[str, Path]] = []  # Each with its option.
        self.folder: Path | None = None
        self.tables: list[str] = []
        for parameter in command.params:
            kind, option, value = parameter.type, parameter.opts[0], given.get(str(parameter.name))
            if value is None:
                continue
            if isinstance(kind, _Folder):
                self.folder, self.tables = value, kind.names
                self.outputs += [(option, value / name) for name in kind.names]
            elif isinstance(kind, _File):
                kind.check(value)
                self.outputs.append((option, value))
            else:
                for item in value if isinstance(value, tuple) else [value]:
                    if isinstance(item, Path) or isinstance(kind, click.Path):
                        self.inputs.append(Path("/dev/stdin" if item == "-" else item))

    def perform(self, work: Callable[[], Any]) -> Any:
        with ExitStack() as stack:
            if self.folder:
                _make(self.folder, stack)
            self._require_writable()
            self._require_distinct()
            if sys.stdout and sys.stderr:
                stack.enter_context(redirect_stdout(_Unbreakable(sys.stdout)))
                stack.enter_context(redirect_stderr(_Unbreakable(sys.stderr)))
            drafts = stack.enter_context(Drafts(self._holds))
            drafts.collect()
            status = work()
            if self.folder:
                Ledger(self.folder, self.command).publish(drafts, self.tables)
            else:
                drafts.publish()
            return status

    def _holds(self, path: Path) -> bool:
        return path.parent == self.folder or any(path == output for _, output in self.outputs)

    def _require_writable(self) -> None:
        for option, path in self.outputs:
            parent = path.resolve().parent
            if path.is_dir():
                raise InputError(f"{option} cannot write {path}, which is a folder")
            if is_stream(path) or (parent.is_dir() and os.access(parent, os.W_OK)):
                continue
            if parent.is_dir():
                raise InputError(f"{option} has no permission to write in {parent}")
            if parent not in map(Path.resolve, self.inputs):  # A study makes its own folder.
                raise InputError(f"{option} cannot write {path}: there is no folder {parent}")

    def _require_distinct(self) -> None:
        outputs = [(option, path) for option, path in self.outputs if not is_stream(path)]
        inputs = [part for path in self.inputs for part in _parts(path)]
        for (option, path), source in product(outputs, inputs):
            if _is_same(path, source):
                raise InputError(f"{option} would overwrite the input {source}")
        for (option, path), (other_option, other) in combinations(outputs, 2):
            if _is_same(path, other):
                raise InputError(f"{option} and {other_option} would both write {path}")


def _parts(path: Path) -> Iterator[Path]:
    """An input, and the files that its name stands for: a study's manifest, or PLINK's three."""
    stem = path.with_suffix("") if path.suffix in _PLINK else path
    companions = path / "manifest.json", *(Path(f"{stem}{ending}") for ending in _PLINK)
    yield path
    yield from filter(os.path.exists, companions)


def _is_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _make(folder: Path, stack: ExitStack) -> None:
    """Make a folder and its parents, which go again on exit if they have stayed empty."""

    def remove(path: Path) -> None:
        with suppress(OSError):
            path.rmdir()

    for path in reversed([folder, *folder.parents]):
        if not path.exists():
            stack.callback(remove, path)
    folder.mkdir(parents=True, exist_ok=True)


class _Unbreakable:
    """A text stream that discards what it is given once its reader, such as `head`, has left."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)
