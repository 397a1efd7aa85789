"""OpenAI's own Python client against `unspool serve`."""

import sys
from pathlib import Path

import openai
import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))
from checkpoints import coder, generate
from serving import Server

# The client marks the whole completions API so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

KEY = "key-for-this-test"
REQUEST = {"prompt": "def work(path):\n    ", "suffix": "\n", "max_tokens": 20, "temperature": 0.7, "seed": 1, "n": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coder(tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="module")
def client(unspool_bin, model):
    server = Server(unspool_bin / "unspool", model, env={"UNSPOOL_API_KEY": KEY})
    try:
        with openai.OpenAI(base_url=server.url.rstrip("/") + "/v1", api_key=KEY, max_retries=0) as connected:
            yield connected
    finally:
        server.stop()


@pytest.fixture(scope="module")
def expected(unspool_bin, model):
    return generate(unspool_bin, model, REQUEST | {"logprobs": 2, "top_k": 30})[0]


def test_a_completion_fits_the_clients_schema(client, expected):
    raw = client.completions.with_raw_response.create(model="any", logprobs=2, extra_body={"top_k": 30}, **REQUEST)
    reply = openai.types.Completion.model_validate_json(raw.text, strict=True)
    assert [choice.text for choice in raw.parse().choices] == [choice["text"] for choice in expected["choices"]]
    assert [each.logprobs.token_logprobs for each in reply.choices] == [
        each["logprobs"] for each in expected["choices"]
    ]
    assert reply.usage.prompt_tokens == expected["prompt_tokens"]


def test_a_stream_adds_up_to_the_same(client, expected):
    options = {"stream": True, "stream_options": {"include_usage": True}, "extra_body": {"top_k": 30}}
    *chunks, last = client.completions.create(model="any", **options, **REQUEST)
    for index, truth in enumerate(expected["choices"]):
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(part.text for part in parts) == truth["text"]
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [truth["finish_reason"]]
    assert last.usage.completion_tokens == sum(len(choice["token_ids"]) for choice in expected["choices"])


def test_models(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("someone/else")


@pytest.mark.parametrize("stream", [False, True])
def test_errors_raise_the_clients_classes(client, stream):
    with pytest.raises(openai.BadRequestError, match=r"1025.*1024") as refused:
        client.completions.create(model="any", prompt=[5] * 1025, stream=stream)
    assert (refused.value.param, refused.value.type) == ("prompt", "invalid_request_error")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").completions.create(model="any", prompt="a", stream=stream)
    with pytest.raises(openai.NotFoundError):
        client.moderations.create(input="a")
