"""What needs no cluster."""

import json
import shutil
import struct
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

import unspool
import unspool.ray
from unspool.ray._affinity import session_of
from unspool.ray._data import Generate
from unspool.ray._placement import Placement, place

SMALL = {"device": "cpu", "threads": 1, "context": 64}


def test_without_ray_the_error_says_what_to_install():
    run = subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['ray'] = None; import unspool; import unspool.ray"],
        capture_output=True,
        text=True,
    )
    assert "ModuleNotFoundError: unspool.ray needs Ray" in run.stderr
    assert "pip install 'unspool[ray]'" in run.stderr


GPUS = [{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 16, "GPU": 1}]
CPUS = [{}, {"CPU": 9}, {"CPU": 16}]


@pytest.mark.parametrize(
    ("nodes", "copies", "engine", "expected"),
    [
        (GPUS, None, {"dtype": "f16"}, Placement(5, 0, 1, {"dtype": "f16", "device": "cuda", "cpu_experts": "off"})),
        (GPUS, None, {"device": "cpu"}, Placement(3, 3, 0, {"device": "cpu", "threads": 3})),
        (CPUS, None, None, Placement(2, 8, 0, {"device": "cpu", "threads": 8})),
        (CPUS, None, {"device": None, "tier": None}, Placement(2, 8, 0, {"device": "cpu", "threads": 8})),
        (CPUS, 3, None, Placement(3, 4, 0, {"device": "cpu", "threads": 4})),
        (CPUS, None, {"threads": 2}, Placement(2, 2, 0, {"device": "cpu", "threads": 2})),
        (CPUS, 8, {"device": "cuda"}, Placement(8, 0, 1, {"device": "cuda", "cpu_experts": "off"})),
        ([{"CPU": 1}], None, None, Placement(1, 0, 0, {"device": "cpu", "threads": 1})),
    ],
)
def test_placement(nodes, copies, engine, expected):
    assert place(nodes, copies, engine) == expected


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"device": "cuda"}, "has no GPU"),
        ({"device": "cuda:1"}, "its own GPU"),
        ({"device": "cpu,cuda"}, "its own GPU"),
        ({"treads": 1}, "'treads'"),
    ],
)
def test_a_placement_that_cannot_work_is_refused(engine, message):
    with pytest.raises(unspool.InputError, match=message):
        place(CPUS, None, engine)


@pytest.mark.parametrize(
    ("function", "arguments", "param"),
    [
        ("generate", {"top_k": "many"}, "top_k"),
        ("generate", {"workers": 0}, "workers"),
        ("generate", {"columns": {"text": "prompt"}}, "columns"),
        ("serve", {"api_key": " "}, "api_key"),
        ("serve", {"api_key": "two words"}, "api_key"),
        ("serve", {"allow_origins": "example.com"}, "allow_origin"),
        ("serve", {"max_queue": 0}, "max_queue"),
        ("serve", {"client_timeout": 0}, "client_timeout"),
    ],
)
def test_wrong_arguments_are_refused_before_the_cluster_is_asked(function, arguments, param, monkeypatch):
    monkeypatch.setattr("ray.init", lambda: pytest.fail("Ray was started"))
    with pytest.raises(unspool.InputError) as error:
        getattr(unspool.ray, function)(*([None] if function == "generate" else []), "model", **arguments)
    assert error.value.param == param


def test_gaps_in_a_data_frame_count_as_absent(tiny):
    requests = [
        {"prompt": "a", "max_tokens": 2, "logit_bias": {"7": 100.0}},
        {"prompt": "b", "logit_bias": {"9": 100.0}},
    ]
    table = pa.Table.from_pandas(pd.DataFrame(requests).assign(n="not a field"))
    rows = Generate(str(tiny), SMALL, {"n": None}, {"max_tokens": 3})(table).to_pylist()
    assert [row["result"]["choices"][0]["token_ids"] for row in rows] == [[7, 7], [9, 9, 9]]
    assert rows[0]["n"] == "not a field"


def test_every_block_has_one_schema(tiny):
    stage = Generate(str(tiny), SMALL, {}, {"max_tokens": 1})
    good, bad, empty = (stage(pa.table({"prompt": pa.array(p, pa.string())})) for p in (["a"], [None], []))
    assert good.schema == bad.schema == empty.schema


@pytest.mark.parametrize(
    ("table", "message"),
    [({"text": ["a"]}, "no column 'prompt'"), ({"prompt": ["a"], "error": [1]}, "already has a column 'error'")],
)
def test_wrong_columns_end_the_job(tiny, table, message):
    with pytest.raises(unspool.InputError, match=message):
        Generate(str(tiny), SMALL, {}, {})(pa.table(table))


def test_a_row_whose_logits_are_not_finite_fails_alone(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    weights = bytearray((folder / "model.safetensors").read_bytes())
    (length,) = struct.unpack_from("<Q", weights)
    embedding = json.loads(weights[8 : 8 + length])["model.embed_tokens.weight"]
    nan_in_bf16, token = 0x7FC0, 5
    struct.pack_into(
        "<H", weights, 8 + length + embedding["data_offsets"][0] + token * embedding["shape"][1] * 2, nan_in_bf16
    )
    (folder / "model.safetensors").write_bytes(weights)

    table = pa.table({"prompt": [[1], [2], [3], [token], [4]]})
    rows = Generate(str(folder), SMALL, {}, {"max_tokens": 1})(table).to_pylist()
    sound = Generate(str(tiny), SMALL, {}, {"max_tokens": 1})(table).to_pylist()
    assert "finite" in rows.pop(3)["error"]["message"]
    assert rows == sound[:3] + sound[4:]


def session(body, path="/v1/completions", peer="192.0.2.1", **headers):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    return session_of(path, {name.replace("_", "-"): value for name, value in headers.items()}, text, peer)


def test_what_keeps_requests_together():
    start, other = "x" * 256, "192.0.2.2"
    assert session({"user": "a"}, x_session_id="s") == session({"user": "b"}, x_session_id="s")
    assert session({"user": "a", "prompt": "1"}) == session({"user": "a", "prompt": "2"}, peer=other)
    assert session({"user": "a", "prompt": "1"}) != session({"user": "b", "prompt": "1"})
    assert session({"prompt": start + "1"}) == session({"prompt": [start + "2", "3"]}, peer=other)
    assert session({"prompt": "1" + start}) != session({"prompt": "2" + start})
    assert session({"prompt": "1"}, "/infill") == session({"prompt": "2", "suffix": ""})
    assert session({}, "/infill") != session({}, "/infill", peer=other)
    assert session({}, "/infill", x_forwarded_for=f"{other}, 192.0.2.9") == session({}, "/infill", peer=other)


@pytest.mark.parametrize(
    ("path", "key"), [("/v1/chat/completions", "messages"), ("/v1/messages", "messages"), ("/v1/responses", "input")]
)
def test_a_conversation_stays_together_as_it_grows_and_its_header_changes(path, key):
    def turn(header, opening, *later):
        return {key: [{"role": "system", "content": header}, {"role": "user", "content": opening}, *later]}

    first = session(turn("1", [{"type": "text", "text": "Hi", "cache_control": {}}]), path)
    long = {"role": "user", "content": "Some code, and more.\n" * 50_000}
    assert session(turn("2", "Hi", long), path, peer="192.0.2.2") == first
    assert session(turn("1", "Ho"), path) != first
    keyed = [session(turn("1", text) | {"prompt_cache_key": "k"}, path) for text in ("Hi", "Ho")]
    assert keyed[0] == keyed[1] != first


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b"[" * 100_000, b'{"user":{},"prompt":7}'], ids=range(5))
def test_a_malformed_body_goes_by_its_address(body):
    assert session(body) == session({})
