"""Ctrl-C, fork and the interpreter's exit, each in a process of its own."""

import signal

import pytest
from mock_hub import REPO, Hub
from python_api import FOREVER, LLAMA, finish, start_python, wait_for

ENDLESS = f"""
import asyncio, os, threading, time, unspool
model = unspool.Model(sys.argv[1], device="cpu", threads=2, allow_random_weights=True)
forever = {FOREVER}

def wait_for_load(sequences):
    while model.stats().running_sequences != sequences:
        time.sleep(0.002)
"""


@pytest.mark.parametrize(
    "call",
    [
        "model.generate([1], **forever)",
        "(kept := model.stream([1], **forever)).result()",
        "list(model.stream([1], **forever))",
        "asyncio.run(model.agenerate([1], **forever))",
    ],
)
def test_ctrl_c_cancels_and_leaves_the_model_usable(endless_config, call):
    code = f"""
threading.Thread(target=lambda: (wait_for_load(1), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    {call}
except KeyboardInterrupt:
    wait_for_load(0)
    print(len(model.generate([1], max_tokens=3, ignore_eos=True).token_ids))
"""
    assert finish(start_python(ENDLESS + code, endless_config)) == (0, "3\n", "")


@pytest.mark.parametrize(
    "work",
    [
        "kept = model.stream([1], **forever)",
        "threading.Thread(target=lambda: model.generate([1], **forever), daemon=True).start()",
        "threading.Thread(target=lambda: list(model.stream([1], **forever)), daemon=True).start()",
    ],
)
def test_the_interpreter_exits_quietly_while_a_request_runs(endless_config, work):
    # The object holds the shutdown open, so that a daemon thread wakes during it.
    code = f"""
{work}
wait_for_load(1)
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.15)
sys.slow = Slow()
sys.exit(7)
"""
    assert finish(start_python(ENDLESS + code, endless_config)) == (7, "", "")


def test_a_forked_child_is_told_and_can_exit(endless_config):
    code = """
if os.fork() == 0:
    try:
        model.generate([1])
    except unspool.Error as error:
        print(error)
    sys.exit(3)
print(os.waitstatus_to_exitcode(os.wait()[1]), len(model.generate([1], max_tokens=2, ignore_eos=True).token_ids))
"""
    status, output, _ = finish(start_python(ENDLESS + code, endless_config))
    assert (status, output.splitlines()[1]) == (0, "3 2")
    assert "fork" in output


def test_a_forked_child_cannot_read_a_stream(endless_config):
    code = """
stream = model.stream([1], **forever)
if os.fork() == 0:
    try:
        stream.result()
    except unspool.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    status, output, _ = finish(start_python(ENDLESS + code, endless_config))
    assert (status, "fork" in output) == (0, True)


def test_a_large_async_batch_lets_other_tasks_run_and_cancels_whole(endless_config):
    code = """
async def main():
    task = asyncio.create_task(model.agenerate([[1]] * 600, **forever))
    while model.stats().running_sequences == 0:
        await asyncio.sleep(0.002)
    task.cancel()
    await asyncio.wait([task])
    return task
task = asyncio.run(main())
while (stats := model.stats()).running_sequences + stats.waiting_sequences:
    time.sleep(0.002)
print(task.cancelled())
"""
    status, output, _ = finish(start_python(ENDLESS + code, endless_config))
    assert (status, output) == (0, "True\n")


@pytest.fixture
def hub():
    with Hub() as server:
        server.publish({path.name: path.read_bytes() for path in LLAMA.iterdir()})
        yield server


def start_load(code, hub, cache):
    return start_python(code, REPO, HF_ENDPOINT=hub.url, HF_HUB_CACHE=str(cache), HF_HUB_OFFLINE="0", no_proxy="*")


def test_ctrl_c_stops_a_download_and_the_next_load_finishes_it(hub, tmp_path):
    code = """
    import unspool
    try:
        unspool.Model(sys.argv[1], device="cpu", on_download=print)
    except KeyboardInterrupt:
        sys.exit(5)
    """
    hub.storage.change("GET", "model.safetensors", times=1, cut_at=100, stall=True)
    process = start_load(code, hub, tmp_path)
    wait_for(lambda: hub.storage.downloads() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    status, _, errors = finish(process)
    assert (status, errors) == (5, "")

    status, output, errors = finish(start_load(code, hub, tmp_path))
    size = (LLAMA / "model.safetensors").stat().st_size
    assert (status, errors) == (0, "")
    assert f"model.safetensors {size} {size}\n" in output
