"""Trees in Newick text, by itself or in the TREES block of a NEXUS file."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import require_ending
from gpustat.io._files.limits import Limits
from gpustat.io._files.lines import describe, naming, read_text
from gpustat.io._files.write import write_text

if TYPE_CHECKING:
    from gpustat.align import Tree

_LIMITS = Limits(line=2**28, bytes_per_character=20)
_WORD = r"'[^']*(?:''[^']*)*'|[^\s,;']+"
_STATEMENT = r"((?:'[^']*'|[^;']+)*+);"


def read_trees(path: FilePath) -> list["Tree"]:
    """Read all the trees of a Newick or NEXUS file.

    Names may be quoted, lengths may be missing, and comments in square brackets are ignored.
    Support values become the inner nodes' labels. A NEXUS file's table of translations is applied.

    Parameters
    ----------
    path : str or os.PathLike
        The file, which may be compressed, or "-" for standard input.

    Returns
    -------
    list of gpustat.align.Tree

    Examples
    --------
    >>> from gpustat import io
    >>> io.write_trees(["(a,b,(c,d));", "(a,c,(b,d));"], "two.nwk")
    >>> [tree.names for tree in io.read_trees("two.nwk")]
    [('a', 'b', 'c', 'd'), ('a', 'c', 'b', 'd')]
    """
    from gpustat.align import Tree

    text = "\n".join(piece for _, piece in read_text(path, _LIMITS))
    with naming(path):
        is_nexus = text.lstrip()[:6].upper() == "#NEXUS"
        text, names = _from_nexus(text) if is_nexus else (text, {})
        if "(" not in text and ";" not in text:
            raise InputError("it holds no tree in Newick or NEXUS format")
        if not (trees := Tree._parsed(text, names)):
            raise InputError("it holds no tree")
        return trees


def read_tree(path: FilePath) -> "Tree":
    """Read the one tree of a Newick or NEXUS file, as `read_trees` does.

    Parameters
    ----------
    path : str or os.PathLike
        The file, which may be compressed, or "-" for standard input.

    Returns
    -------
    gpustat.align.Tree

    Examples
    --------
    >>> from gpustat import io
    >>> io.write_trees("((rat:0.1,mouse:0.1):0.2,cow:0.3);", "tree.nwk")
    >>> io.read_tree("tree.nwk")
    Tree of 3 leaves: ((rat:0.1,mouse:0.1):0.2,cow:0.3);
    """
    if len(trees := read_trees(path)) > 1:
        raise InputError(
            f"{describe(path)} holds {len(trees):,} trees; io.read_trees reads them all"
        )
    return trees[0]


def write_trees(trees: "Tree | str | Sequence[Tree | str]", path: FilePath) -> None:
    """Write one tree or several as Newick text, one to a line.

    Parameters
    ----------
    trees : gpustat.align.Tree, str or a sequence of them
        The trees.
    path : str or os.PathLike
        The file, which is compressed if its name says so.

    Examples
    --------
    >>> from gpustat import align, io
    >>> io.write_trees(align.Tree.from_newick("(a:1,b:2);"), "tree.nwk")
    """
    from gpustat.align._trees.tree import as_trees

    require_ending(Path(path), [".nwk", ".newick"])
    write_text("".join(f"{tree}\n" for tree in as_trees(trees, "trees")), Path(path))


def _from_nexus(text: str) -> tuple[str, dict[str, str]]:
    """The trees as plain Newick text, and the names that their leaves' labels stand for."""
    from gpustat.align._trees.newick import QUOTED_OR_COMMENT, unquote

    text = "".join(filter(None, QUOTED_OR_COMMENT.split(text)))
    block = re.search(r"\bbegin\s+trees\s*;", text, re.IGNORECASE)
    text = text[block.end() - 1 :] if block else ""
    tables = re.findall(rf"(?<=;)\s*translate\s{_STATEMENT}", text, re.IGNORECASE)
    words = [unquote(word) for word in chain(*(re.findall(_WORD, table) for table in tables))]
    if len(words) % 2 or len(tables) > 1:
        raise InputError("its trees need one table of translations, with a number and a name each")
    trees = re.findall(rf"(?<=;)\s*u?tree\s(?:'[^']*'|[^=;'])*+={_STATEMENT}", text, re.IGNORECASE)
    if len(trees) < len(re.findall(r";\s*u?tree\s", text, re.IGNORECASE)):
        raise InputError(f"tree {len(trees) + 1} has no closing semicolon; is the file cut short?")
    return ";".join(trees), dict(zip(words[::2], words[1::2], strict=True))
