"""The manual's examples run, its links lead somewhere, and its names exist."""

import re
import shlex

import pytest

from benchmarks import publish
from gpustat._cli import engine
from tests.bench.conftest import brief  # noqa: F401
from tests.cli.conftest import run  # noqa: F401
from tests.docs_files import write_files
from tests.support import ROOT, assert_examples_hold

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Added to the examples that would take minutes. Of an option given twice, the last one counts.
SHORTER = {
    "--quick": ["bootstrap-mean", "--rounds", 1],
    ".py": ["--replicates", 4, "--block", 4],
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL))


def commands(page):
    lines = blocks(page, "sh").replace("\\\n", "").splitlines()
    return [
        shlex.split(own, comments=True)[1:] for own in lines if own.startswith("gpustat-engine")
    ]


def options_of(command):
    own = {name for option in command.params for name in option.opts + option.secondary_opts}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@pytest.fixture
def files(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(blocks(page, "(?:sh|python)"))


@every_page
@pytest.mark.usefixtures("files", "one_thread")
def test_python_examples_run(page):
    exec(blocks(page, "python"), {})
    compile(blocks(page, "py"), page, "exec")  # These need a cluster.


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("docs/*-tutorial.md")), ids=lambda page: page.name
)
@pytest.mark.usefixtures("one_thread")
def test_tutorials_print_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_examples_hold(blocks(page, "pycon"), page.name)
    for figure in re.findall(r"\]\(figures/(.+?)\)", text_of(page)):
        assert (tmp_path / figure).exists()


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
@pytest.mark.usefixtures("files", "brief", "one_thread")
def test_commands_run(page, run):  # noqa: F811
    for name, *args in commands(page):
        if "--scheduler" in args:  # It needs a cluster, so it is only parsed.
            engine.commands[name].make_context(name, args)
            continue
        added = [more for sign in SHORTER if sign in " ".join(args) for more in SHORTER[sign]]
        status, _, errors = run(name, *args, *added)
        assert status == 0, (args, errors)


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


def test_the_readme_and_the_contents_lead_to_every_page():
    pages = {page.stem for page in PAGES[1:]} - {"index"}
    assert set(re.findall(r"docs/(\S+)\.md", text_of(PAGES[0]))) == pages - {"reference"}
    assert set(re.findall(r"^[a-z-]+$", text_of(ROOT / "docs/index.md"), re.MULTILINE)) == pages


@every_page
def test_options_exist(page):
    named = set(re.findall(r"`(--[A-Za-z][\w-]+)", text_of(page)))
    if page.name != "architecture.md":  # Its options are pytest's.
        assert named <= options_of(engine) | {"--help"}


def test_published_figures_are_the_stored_ones():
    for path, text in publish.generate(ROOT).items():
        assert path.read_text(encoding="utf-8") == text, "run 'python -m benchmarks.publish'"
