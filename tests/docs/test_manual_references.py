"""The links, paths and flags that the manual names exist, in its prose and in the examples that are not run."""

import json
import posixpath
import re
import subprocess

import pytest
from manual import BLOCKS, PAGES, ROOT, prose_of

FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
SOURCE_FOLDERS = "benchmarks|cmake|docs|examples|include|packaging|python|requirements|scripts|src|tests"
HIDDEN_FLAGS = {"--typical-p"}  # They only switch a model's setting off, so --help leaves them out.


def spans_of(page: str) -> list[str]:
    return re.findall(r"`([^`]+)`", prose_of(PAGES[page]).replace("```", ""))


def commands_of(page: str) -> list[str]:
    scripts = [block.code.replace("\\\n", " ") for block in BLOCKS if block.page == page and block.language == "sh"]
    return [command for text in scripts + spans_of(page) for command in re.split(r"\n|&&| \| |  # ", text)]


def links_of(page: str) -> list[tuple[str, str]]:
    """The file, from the repository's root, and the anchor of each link that stays in the repository."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]+`", "", prose_of(PAGES[page])))
    folder = posixpath.dirname(page)
    return [(posixpath.normpath(posixpath.join(folder, file)) if file else page, anchor) for file, anchor in targets]


def anchors_of(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(PAGES.get(page, "")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def flags(unspool_bin) -> dict[str, set[str]]:
    """Each subcommand's, by its --help."""

    def help_of(*words):
        return subprocess.run([unspool_bin / "unspool", *words, "--help"], capture_output=True, text=True).stdout

    commands = re.findall(r"^  (\w+)", help_of().partition("Subcommands:")[2], re.MULTILINE)
    assert "generate" in commands
    return {command: set(FLAG.findall(help_of(command))) for command in commands} | {"": set(FLAG.findall(help_of()))}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = links_of(page)
    assert [file for file, _ in links if not (ROOT / file).exists()] == []
    assert [f"{file}#{anchor}" for file, anchor in links if anchor and anchor not in anchors_of(file)] == []


def test_every_page_is_within_two_links_of_the_readme():
    indexed = {file for file, _ in links_of("README.md")} & PAGES.keys()
    behind = {file for page in indexed for file, _ in links_of(page)}
    assert PAGES.keys() - indexed - behind - {"README.md"} == set()


@pytest.mark.parametrize("page", PAGES)
def test_paths_exist(page):
    paths = re.findall(rf"(?<![\w/.-])(?:{SOURCE_FOLDERS})/[\w./*-]*", " ".join(commands_of(page)))
    assert [path for path in paths if not list(ROOT.glob(path))] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_take_their_flags(page, flags):
    for command in commands_of(page):
        if call := re.search(r"(?:^|/)unspool +(?=[a-z-])(\w*)(.*)", command):
            assert call[1] in flags, command
            assert set(FLAG.findall(call[2])) <= flags[call[1]] | HIDDEN_FLAGS, command
        elif call := re.search(r"\b(benchmarks/\w+\.py|scripts/[\w./-]+|examples/\w+\.py)(.*)", command):
            # Their source stands in for --help, since some import PyTorch first. Flags after -- are unspool's.
            own, _, passed_on = call[2].partition(" -- ")
            source = (ROOT / call[1]).read_text("utf-8")
            helpers = re.findall(r"^from (\w+) import", source, re.MULTILINE)
            files = [(ROOT / call[1]).with_name(f"{helper}.py") for helper in helpers]
            source += "".join(file.read_text("utf-8") for file in files if file.exists())
            assert set(FLAG.findall(own)) <= set(FLAG.findall(source)), command
            assert set(FLAG.findall(passed_on)) <= flags["serve"] | flags["generate"], command


def test_flags_in_prose_exist(flags):
    scripts = [path for folder in ("benchmarks", "scripts", "examples") for path in (ROOT / folder).glob("*")]
    known = set(FLAG.findall(" ".join(path.read_text("utf-8") for path in scripts if path.is_file())))
    known = known.union(HIDDEN_FLAGS, *flags.values())
    named = {(page, flag[0]) for page in PAGES for span in spans_of(page) if (flag := FLAG.match(span))}
    assert sorted((page, flag) for page, flag in named if flag not in known) == []


def test_every_flag_is_in_the_manual(flags):
    spans = [span for page in PAGES for span in spans_of(page)]
    named = set(FLAG.findall(" ".join(PAGES.values()))) | {"--" + span.replace("_", "-") for span in spans}
    assert set().union(*flags.values()) - named - {"--help"} == set()


def test_cmake_options_and_presets_exist():
    text = " ".join(PAGES.values())
    build_files = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/**/*.cmake"), *ROOT.glob("p*/CMakeLists.txt")]
    options = set(re.findall(r"UNSPOOL_\w+", " ".join(path.read_text("utf-8") for path in build_files)))
    assert set(re.findall(r"-D(UNSPOOL_\w+)", text)) <= options
    presets = json.loads((ROOT / "CMakePresets.json").read_text("utf-8"))["configurePresets"]
    assert set(re.findall(r"--preset ([a-z]+)", text)) <= {preset["name"] for preset in presets}
