"""Streams, threads and tasks."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from python_api import FOREVER, LLAMA, SMALL, load_of, run, unspool, wait_for

SAMPLES = {"max_tokens": 30, "temperature": 1, "seed": 4, "n": 2, "logprobs": 1}


async def read(stream):
    return [chunk async for chunk in stream]


@pytest.mark.parametrize("reader", [list, lambda stream: run(read(stream))], ids=["for", "async for"])
def test_chunks_add_up_to_the_result(model, reader):
    expected = model.generate("the", **SAMPLES)
    stream = model.stream("the", **SAMPLES)
    chunks = reader(stream)
    assert stream.result() == expected
    assert reader(stream) == []
    for index, choice in enumerate(expected.choices):
        own = [chunk for chunk in chunks if chunk.choice == index]
        assert "".join(map(str, own)) == choice.text
        for name in ("token_ids", "logprobs", "top_logprobs"):
            assert [item for chunk in own for item in getattr(chunk, name)] == getattr(choice, name)
        assert [chunk.finish_reason for chunk in own] == [None] * (len(own) - 1) + [choice.finish_reason]


def test_a_stream_keeps_its_model(model):
    assert unspool.Model(LLAMA, **SMALL).stream("the", **SAMPLES).result() == model.generate("the", **SAMPLES)


def test_leaving_a_loop_cancels(endless):
    for _ in endless.stream([1], **FOREVER):
        assert load_of(endless) == 1
        break
    wait_for(lambda: load_of(endless) == 0)


def test_leaving_a_with_block_cancels(endless):
    with endless.stream([1], **FOREVER) as stream:
        next(stream)
    assert stream.result().finish_reason == "cancelled"
    wait_for(lambda: load_of(endless) == 0)


def test_a_bad_prompt_cancels_the_rest_of_its_call(endless):
    with pytest.raises(ValueError, match="prompt") as kept_with_its_frames:
        endless.generate([[1], [2], [999]], **FOREVER)
    wait_for(lambda: load_of(endless) == 0)
    assert kept_with_its_frames.value.index == 2


def test_threads_run_in_one_batch_without_the_gil_until_the_model_closes(endless):
    with ThreadPoolExecutor(4) as pool, endless:
        calls = [pool.submit(endless.generate, [token], **FOREVER) for token in range(4)]
        wait_for(lambda: endless.stats().running_sequences == 4)
        before = endless.stats()
        wait_for(lambda: endless.stats().steps > before.steps + 20)
        after = endless.stats()
    assert after.generated_tokens - before.generated_tokens > 3 * (after.steps - before.steps)
    for call in calls:
        with pytest.raises(unspool.Error, match="closed"):
            call.result()


def test_threads_get_their_own_results(model):
    prompts = [f"prompt {number}" for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda prompt: model.generate(prompt, **SAMPLES), prompts))
    assert results == model.generate(prompts, **SAMPLES) == run(model.agenerate(prompts, **SAMPLES))


def test_a_closed_model_ends_its_streams_and_refuses_calls(endless):
    stream = endless.stream([1], **FOREVER)
    threading.Timer(0.01, endless.close).start()
    assert run(read(stream))[-1].finish_reason == "cancelled"
    endless.close()
    for call in (endless.generate, endless.stream, endless.tokenize):
        with pytest.raises(unspool.Error, match="the model is closed"):
            call([1])


def test_waiting_tasks_take_no_threads_or_descriptors_and_cancel(endless):
    def resources():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    async def crowd():
        await endless.agenerate([1], max_tokens=1)
        before = resources()
        streams = [endless.stream([token], **FOREVER) for token in range(100)]
        tasks = [asyncio.create_task(read(stream)) for stream in streams]
        tasks.append(asyncio.create_task(endless.agenerate([[1], [2]], **FOREVER)))
        await asyncio.sleep(0)
        assert load_of(endless) == 102
        assert all(now <= earlier for now, earlier in zip(resources(), before, strict=True))
        with pytest.raises(RuntimeError, match="already waiting"):
            await anext(streams[-1])
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        wait_for(lambda: load_of(endless) == 0)

    run(crowd())
