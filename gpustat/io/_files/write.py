"""Output files, which are written whole or not at all, alone or several together."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from gpustat.io._files.endings import SEPARATORS, compression_of, ending_of

if TYPE_CHECKING:
    import pandas as pd

_holder: ContextVar["Drafts | None"] = ContextVar("holder", default=None)


class Drafts(ExitStack):
    """Finished files that wait beside their targets. Those not published are discarded on exit."""

    def __init__(self, holds: Callable[[Path], bool]) -> None:
        super().__init__()
        self.holds = holds
        self.files: dict[Path, Path] = {}

    def collect(self) -> None:
        """Until exit, every file that is written to a path that it `holds` waits here."""
        self.callback(_holder.reset, _holder.set(self))

    def publish(self, obsolete: Iterable[Path] = ()) -> None:
        """Put every file in place and remove the obsolete ones; or, on an error, change nothing."""
        targets = {path.resolve(): file for path, file in self.files.items() if not is_stream(path)}
        replaced = [target for target in targets if target.is_file()]
        for target in replaced:
            shutil.copymode(target, targets[target])
        # Old files leave before new ones come, so that not even a kill leaves some of each.
        leaving = [*obsolete, *(replaced if len(targets) > 1 else [])]
        moves = [(path, self.temporary(path)) for path in leaving]
        with ExitStack() as undo:
            for source, target in moves + [(file, target) for target, file in targets.items()]:
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
        for path in filter(is_stream, self.files):
            with (
                suppress(BrokenPipeError),
                self.files[path].open("rb") as file,
                path.open("ab") as stream,
            ):
                shutil.copyfileobj(file, stream)

    def temporary(self, path: Path) -> Path:
        """A path of the same name, from which a rename reaches `path`."""
        parent = None if is_stream(path) else path.parent
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix=".gpustat-", dir=parent))
        return Path(folder, path.name)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or the like of /dev/stdout, which must not be replaced."""
    is_special = not (path.is_file() or path.is_dir()) or str(path.parent) in ("/dev", "/dev/fd")
    return is_special and path.exists()


@contextmanager
def draft(path: Path) -> Iterator[Path]:
    """A file to write, which replaces `path` if all goes well. A link is written through."""
    with Drafts(path.__eq__) as alone:
        holder = _holder.get()
        drafts = holder if holder and holder.holds(path) else alone
        file = drafts.temporary(path if is_stream(path) else path.resolve())
        yield file
        drafts.files[path] = file
        alone.publish()


@contextmanager
def _text_draft(path: Path) -> Iterator[IO[str]]:
    from xopen import xopen

    format: Any = compression_of(path)[1:] or None
    with draft(path) as file, xopen(file, "wt", threads=0, newline="", format=format) as text:
        yield text


def write_text(text: str, path: Path) -> None:
    """In UTF-8, and compressed if the name says so."""
    with _text_draft(path) as file:
        file.write(text)


def write_figure(figure: Any, path: Path) -> None:
    """In the format that the name's ending says."""
    from matplotlib import pyplot

    with draft(path) as file:
        figure.savefig(file, dpi=120, format=ending_of(path)[1:])
    pyplot.close(figure)


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """As CSV, or TSV if so named. Text that a spreadsheet would run as a formula stays text."""
    from gpustat.io._files.table_text import delimited

    with _text_draft(path) as file:
        file.writelines(delimited(frame, SEPARATORS.get(ending_of(path), ",")))
