"""The set-ups of docs/clients.md, as they are written. Run this through scripts/check-clients."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scripted import call, scripted
from serving import Server

codex_cli_bin = pytest.importorskip("codex_cli_bin", reason="the optional clients are for scripts/check-clients")

MANUAL = Path(__file__).resolve().parents[2] / "docs/clients.md"
SET_UPS = dict(
    re.findall(r"^## ([^\n]*)\n(?:(?!\n## ).)*?```sh not-run=clients\n(.*?)```", MANUAL.read_text(), re.M | re.S)
)
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
MINUTES = 15
# It cuts an agent's long instructions short, which keeps a test quick. A result must hold WANTED.
TERSE = """{# <tool_call>{"name", "arguments"}</tool_call> #}
{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}
{% for message in messages %}
<|im_start|>{{ message.role }} {{ message.content[:40] }}
{% for made in message.tool_calls or [] %}{{ made.function | tojson }}{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant
{% if messages | selectattr("role", "equalto", "tool") | list | length > 3 %}
{{ raise_exception(messages[-1].content) }}
{% elif messages[-1].role == "tool" and "WANTED" in messages[-1].content %}<|result|>{% endif %}"""


@pytest.fixture
def serve(unspool_bin):
    assert [name for _, name in socket.if_nameindex() if name != "lo" and not is_tunnel(name)] == []
    with ExitStack() as stack:

        def serve(model, *flags) -> Server:
            server = Server(unspool_bin / "unspool", model, "--port", 5000, *flags)
            stack.callback(server.stop)
            return server

        yield serve


def is_tunnel(interface: str) -> bool:
    """The kernel puts these, unconnected, into every namespace."""
    return re.fullmatch(r"(tunl|sit|gre|gretap|erspan|ip_vti|ip6\w+)0", interface) is not None


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "hello.py").write_text('print("marmalade")\n')
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


@pytest.fixture
def follow(tmp_path, work):
    """Runs commands in a project, as a new user whose clients look for no updates and report nothing."""
    home = tmp_path / "home"
    (home / "bin").mkdir(parents=True)
    (home / "bin/aider").symlink_to(os.environ["UNSPOOL_AIDER"])
    (home / "bin/codex").symlink_to(codex_cli_bin.bundled_codex_path())
    (home / ".aider.conf.yml").write_text("analytics-disable: true\ncheck-update: false\nshow-release-notes: false\n")
    (home / ".aider/caches").mkdir(parents=True)
    (home / ".aider/caches/model_prices_and_context_window.json").write_text('{"none": {}}')
    quiet = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK", "AIDER_YES_ALWAYS")
    environment = dict.fromkeys(quiet, "1") | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": str(home)}
    environment |= {"PATH": f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin", "LANG": "C.UTF-8"}

    def follow(commands: str) -> str:
        options = {"cwd": work, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 60 * MINUTES}
        done = subprocess.run(["bash", "-e", "-c", commands], capture_output=True, text=True, **options)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return done.stdout

    return follow


def answered(server: Server, route: str) -> int:
    counts = {name: count for name, count in server.metrics().items() if f'route="{route}"' in name}
    # A client may hang up once it has read the last event.
    assert all(re.search('"(200|499)"', name) for name in counts), server.log
    return sum(counts.values())


def over_responses(set_up: str, wanted: bool) -> str:
    return set_up.replace("  supports_tools", "  responses: true\n  supports_tools") if wanted else set_up


def test_aider_applies_an_edit(serve, follow, work, tmp_path):
    server = serve(scripted(tmp_path, 'hello.py\n```\nprint("Hello, world")\n```\n', template=TERSE))
    follow(SET_UPS["aider"])
    assert (work / "hello.py").read_text() == 'print("Hello, world")\n'
    assert answered(server, "/v1/chat/completions") >= 1


def test_codex_runs_a_command_and_sends_its_output(serve, follow, tmp_path):
    reply = "<think>Read it.</think>" + call("exec_command", {"cmd": "cat hello.py"})
    template = "{# <think></think> #}" + TERSE.replace("WANTED", "marmalade")
    server = serve(scripted(tmp_path, reply, "It prints a word.", template=template))
    assert follow(SET_UPS["Codex CLI"]) == "It prints a word.\n"
    assert answered(server, "/v1/responses") == 2


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses"])
def test_llm_calls_a_function(serve, follow, tmp_path, route):
    reply, template = call("weather", {"town": "Oslo"}), TERSE.replace("WANTED", "Sleet")
    server = serve(scripted(tmp_path, reply, "Stay in.", template=template))
    assert follow(over_responses(SET_UPS["llm"], route == "/v1/responses")).strip() == "Stay in."
    assert answered(server, route) == 2


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses"])
def test_a_real_model_calls_a_function_and_uses_its_result(serve, follow, route):
    server = serve(GRANITE, "--threads", min(os.cpu_count(), 8), "--context", 2048, "--max-tokens", 100)
    assert "sleet" in follow(over_responses(SET_UPS["llm"], route == "/v1/responses")).lower()
    assert answered(server, route) == 2


def test_the_harness_scores_and_generates(serve, follow, work, tmp_path):
    server = serve(scripted(tmp_path, "yes indeed"))
    # The scripted model finds only its end token likelier than another, and so prefers the shorter choice.
    rows = [{"question": f"Is {n} a number?", "choices": ["a long way off", "yes"], "right": 1} for n in range(4)]
    (work / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}, "test_split": "test"}
    tasks = {
        "scored": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "right"},
        "written": {"output_type": "generate_until", "doc_to_target": "yes indeed"},
    }
    for name, task in tasks.items():
        (work / f"{name}.yaml").write_text(json.dumps(data | task | {"task": name, "doc_to_text": "question"}))

    set_up = SET_UPS["lm-evaluation-harness"]
    table = follow(f"TASKS=scored,written\n{set_up}")
    assert re.search(r"\|acc +\|[^|]*\| *1(\.0*)?\|", table)
    chat = set_up.replace("local-completions", "local-chat-completions --apply_chat_template")
    chat = chat.replace("v1/completions,tokenizer_backend=remote", "v1/chat/completions")
    for output in table, follow(f"TASKS=written\n{chat}"):
        assert re.search(r"\|exact_match *\|[^|]*\| *1(\.0*)?\|", output)
    assert answered(server, "/tokenize") > 0
    assert answered(server, "/v1/chat/completions") == len(rows)
