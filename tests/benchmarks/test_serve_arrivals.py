"""The times that serve_arrivals.py reads from a stream, however a server frames it."""

import pytest
from serve_arrivals import figures_of, outcome_of, percentiles
from serve_client import Reply
from workload import RunFailedError

TOKEN = b'data: {"choices": [{"text": "a"}], "usage": null}\r\n\r\n'
USAGE = b'"usage": {"prompt_tokens": 9, "completion_tokens": 3}'
END = b'data:{"choices": [{"text": "", "finish_reason": "length"}], ' + USAGE + b"}\n\n"
DONE = b"data: [DONE]\n\n"


def reply_of(pieces: dict[float, bytes]) -> Reply:
    return Reply(sent=10.5, status=200, pieces=list(pieces.values()), times=list(pieces))


def test_an_event_counts_when_its_line_is_whole():
    reply = reply_of({11: b": ping\n\n" + TOKEN[:9], 12: TOKEN[9:] + TOKEN, 15: TOKEN, 19: END + DONE})
    figures = figures_of([outcome_of(reply, due=10, max_tokens=3)])
    assert figures["first_token_ms"] == {"p50": 2000, "p99": 2000}
    assert figures["gap_ms"] == {"p50": 0, "p99": 3000}
    assert figures["client_delay_ms"]["p50"] == 500
    assert figures["tokens_per_s"] == 3 / 5


@pytest.mark.parametrize(
    ("body", "max_tokens", "reason"),
    [
        (TOKEN + END + DONE, 4, "generated 3 tokens, not 4"),
        (TOKEN + END, 3, "a stream ended with"),
        (TOKEN + DONE, 3, "did not report its usage"),
        (b'data: {"error": "full"}\n\n' + DONE, 3, "failed: full"),
    ],
)
def test_a_stream_that_falls_short_gives_no_figure(body, max_tokens, reason):
    with pytest.raises(RunFailedError, match=reason):
        outcome_of(reply_of({11: body}), due=10, max_tokens=max_tokens)


def test_percentiles_are_by_nearest_rank():
    assert percentiles([float(seconds) for seconds in range(200, 0, -1)]) == {"p50": 100_000, "p99": 198_000}
