"""Which files of a folder a command wrote, so that its next run removes those and no others."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import click

from gpustat._errors import InputError
from gpustat.io._files.write import Drafts, write_text


class Ledger:
    """A hidden file in the folder, which lists the last run's files as `sha256sum` does."""

    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self.path = folder, folder / f".gpustat-{command}.sha256"
        text = self.path.read_text("utf-8", "replace") if self.path.is_file() else ""
        lines = (line.partition("  ") for line in text.splitlines())
        self.digests = {name: digest for digest, _, name in lines}

    def publish(self, drafts: Drafts, tables: Sequence[str]) -> None:
        """Replace the last run's files with these. `tables` are all that a run can write."""
        written = {
            path.name: file
            for path, file in drafts.files.items()
            if path.parent.samefile(self.folder)
        }
        obsolete = self._obsolete(set(written), set(tables))
        lines = (f"{_digest(file)}  {name}\n" for name, file in written.items())
        write_text("".join(lines), self.path)
        drafts.publish(obsolete)
        click.echo(f"Wrote {', '.join(written)} to {self.folder}", err=True)
        if obsolete:
            names = ", ".join(path.name for path in obsolete)
            click.echo(f"Removed an earlier run's {names}", err=True)

    def _obsolete(self, written: set[str], tables: set[str]) -> list[Path]:
        """The last run's other files. One that is perhaps the user's is never removed."""
        present = {path.name for path in self.folder.iterdir() if path.is_file()}
        others = present - written
        # Tables that are replaced but not listed show that a run has been here and left no list.
        is_unlisted = not self.digests and present & written & tables
        earlier = others & (tables if is_unlisted else set(self.digests))
        unchanged = {
            name for name in earlier if _digest(self.folder / name) == self.digests.get(name)
        }
        if doubtful := sorted(earlier - unchanged):
            raise InputError(
                f"{self.folder} holds {', '.join(doubtful)}, perhaps of an earlier run and perhaps "
                "yours, so nothing was written; move or delete that, or choose another --out"
            )
        return [self.folder / name for name in sorted(unchanged)]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
