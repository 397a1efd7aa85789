"""Every block of the manual is run, compiled or matched with its source, or says why it is not."""

import importlib.util
import json
import re
import subprocess
from collections import Counter

import pytest
from manual import BLOCKS, PAGES, REASONS, ROOT, blocks_of, prose_of
from reader import Reader
from stand_ins import make_cache

# What the fragments of C++ take for granted.
NAMES = """
#include <iostream>
#include <queue>
#include "unspool/unspool.h"
extern std::string model;
extern unspool::Request request;
extern std::queue<int>* queue;
extern int id;
"""
GPU_NAMES = """
#include "unspool/gpu/beam.h"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/gemm.h"
#include "unspool/gpu/sample.h"
#include "unspool/gpu/scan.h"
#include "unspool/gpu/segmented_sort.h"
#include "unspool/gpu/select.h"
#include "unspool/gpu/sort.cuh"
#include "unspool/gpu/top_k.h"
#define __shared__ static
namespace gpu = unspool::gpu;
using namespace unspool::gpu;
extern cudaStream_t stream;
extern void* scratch;
extern std::int64_t count, rows, segments, vocabulary, searches, m, n, k, lda, ldb, ldc, *alive_count, *distinct_count;
extern float *keys, *sorted, *sorted_keys, *scores, *sorted_scores, *best, *products, *row_sums, *weights, *totals;
extern float *logits, *logprobs, *c;
extern int *sizes, *starts, *offsets, *ids, *sorted_ids, *distinct_ids, *columns, *tokens, *next_tokens, *next_parents;
extern int eos, own_count;
extern std::uint8_t* alive;
extern float2 *points, *sorted_points;
extern const BF16 *a, *b;
extern const SampleSettings* settings;
extern BeamCandidate* candidates;
"""


def pages_with(wanted) -> list[str]:
    return sorted({block.page for block in BLOCKS if block.runs and wanted(block)})


@pytest.fixture
def cache(tmp_path_factory):
    return make_cache(tmp_path_factory.mktemp("models"))


@pytest.fixture
def reader(unspool_bin, cache, tmp_path):
    with Reader(unspool_bin, cache, tmp_path) as reader:
        yield reader


def blocks_to_run(page: str) -> list:
    return [block for block in BLOCKS if block.page == page and block.runs]


@pytest.mark.parametrize("page", pages_with(lambda block: block.language == "sh"))
def test_commands(reader, page):
    reader.follow([block for block in blocks_to_run(page) if block.language == "sh"])


@pytest.mark.parametrize("page", pages_with(lambda block: block.language == "python" and not block.marks))
def test_python(reader, unspool_bin, page):
    if not (importlib.util.find_spec("unspool") or (unspool_bin.parent / "python/unspool").is_dir()):
        pytest.skip("this build lacks the optional Python package; scripts/test-wheel runs these examples")
    reader.follow([block for block in blocks_to_run(page) if not block.marks])


@pytest.mark.parametrize("page", pages_with(lambda block: block.marks))
def test_python_with_other_packages(reader, page):
    blocks = blocks_to_run(page)
    for module in {block.marks["needs"] for block in blocks if block.marks}:
        if not importlib.util.find_spec(module):
            pytest.skip(f"the optional package {module} is missing; scripts/test-transformers runs this")
    reader.follow(blocks)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nunspool generate openai-community/gpt2 Hi --top-q 1 | cat\ntrue\n```", "--top-q"),
        ("```sh\nunspool generate openai-community/gpt2 --input never-written.txt\n```", "never-written.txt"),
        ("```sh\nunspool serve no/stand-in\n```", "no/stand-in"),
        ("```sh\ncmake --version\n```", "cmake: command not found"),
        ("```sh\necho http://127.0.0.1:5000/health\n```", "started no server"),
        ("```python\nx = 1\n```\n\n```python\nx.missing\n```", 'page.md", line 6'),
    ],
)
def test_a_wrong_example_fails(reader, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(blocks_of("page.md", text))


@pytest.mark.parametrize("on_gpu", [False, True], ids=["engine", "primitives"])
def test_cpp_compiles(on_gpu):
    """Against the real headers. The primitives take the harness's CUDA runtime, so they need no toolkit."""
    source = GPU_NAMES if on_gpu else NAMES
    blocks = [block for block in BLOCKS if block.compiles and block.page.startswith("docs/primitives") == on_gpu]
    assert blocks
    for number, block in enumerate(blocks):
        include = re.compile(r"^#include.*", re.MULTILINE)
        body = f'#line {block.line + 1} "{block.page}"\n{include.sub("", block.code)}'
        scope = f"namespace example{number}" if "int main(" in body else f"void example{number}()"
        source += "\n".join([*include.findall(block.code), scope + " {", body, "}\n"])
    folders = [ROOT / "tests/gpu/harness/include", ROOT / "tests", ROOT / "include", ROOT / "src"]
    command = ["c++", "-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders), "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("block", [block for block in BLOCKS if "from" in block.marks], ids=str)
def test_an_excerpt_matches_its_file(block):
    def lines(text):
        return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"

    assert lines(block.code) in lines((ROOT / block.marks["from"]).read_text("utf-8"))


def test_what_is_not_run_at_least_parses():
    for block in BLOCKS:
        if block.language == "python":
            compile("\n" * block.line + block.code, block.page, "exec")
        elif block.language == "sh":
            assert subprocess.run(["bash", "-n"], input=block.code, text=True).returncode == 0, str(block)
        elif block.language == "json":
            for text in re.split(r"\n(?=\{)", block.code):
                json.loads(text)


def test_no_block_goes_unchecked_without_a_reason():
    def is_excused(block):
        if block.marks.keys() == {"output"}:
            return block.language in ("text", "json")
        return block.marks.keys() in ({"from"}, {"not-run"})

    assert [str(block) for block in BLOCKS if not (block.runs or block.compiles or is_excused(block))] == []
    given = Counter(block.marks["not-run"] for block in BLOCKS if "not-run" in block.marks)
    assert given == REASONS, "let the new example run, or count it in REASONS in tests/docs/manual.py"


@pytest.mark.parametrize("page", PAGES)
def test_all_code_is_in_fences_that_these_tests_see(page):
    prose = prose_of(PAGES[page])
    assert prose.count("```") == len(blocks_of(page, PAGES[page]))
    assert re.findall(r"\n\n(?: {4}|\t|~~~).*", prose) == []
