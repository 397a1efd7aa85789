"""What a model gives back. These are plain values: they compare, pickle, and outlive the model."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]


class TokenLogprob(NamedTuple):
    """One of the likeliest tokens at a position."""

    id: int
    logprob: float


class ToolCall(TypedDict):
    """A model's call of a tool. It may go into the `tool_calls` of a later request's message as it is."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    """Text only where the call was cut short."""


class ToolCallPiece(TypedDict):
    """The next part of call number `index`. Only the first has the id and the name."""

    index: int
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class _Tokens:
    text: str
    """Without special tokens or a stop string. Empty for a model without a tokenizer."""
    token_ids: list[int]
    """With the end token, or the token that completed a stop string."""
    logprobs: list[float]
    """One for each token: the model's own, before temperature, penalties and filters."""
    top_logprobs: list[list[TokenLogprob]]
    """The likeliest tokens at each position, where the request's `logprobs` is above 0."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Choice(_Tokens):
    """One of a request's `n` outputs."""

    finish_reason: FinishReason
    score: float
    """The sum of `logprobs` or, for a beam, transformers' sequence score."""
    reasoning: str = ""
    """What a chat's reply thought before its answer, which is `text`."""
    tool_calls: list[ToolCall] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Chunk(_Tokens):
    """What a choice gained since its last chunk: one token, or several for a reader that fell behind."""

    finish_reason: FinishReason | None
    """Set in a choice's last chunk."""
    choice: int
    """Which of the request's `n` choices this belongs to."""
    reasoning: str = ""
    tool_calls: list[ToolCallPiece] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Result:
    """All that a request made. Comparisons leave out the timings and `cached_tokens`, which depend on what else ran."""

    choices: list[Choice]
    prompt_token_ids: list[int]
    """For an encoder-decoder model, the source."""
    prompt_logprobs: list[float]
    """With `echo`, one for each token of the prompt after the first."""
    prompt_top_logprobs: list[list[TokenLogprob]]
    seed: int | None
    """Set where the request sampled."""
    truncated_tokens: int
    """How many tokens `truncate` cut from the prompt."""
    cached_tokens: int = field(compare=False)
    """How many of the prompt's tokens came from the prefix cache."""
    first_token_ms: float = field(compare=False)
    total_ms: float = field(compare=False)

    @property
    def text(self) -> str:
        """The first choice's text."""
        return self.choices[0].text

    @property
    def reasoning(self) -> str:
        """The first choice's reasoning."""
        return self.choices[0].reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The first choice's calls."""
        return self.choices[0].tool_calls

    @property
    def token_ids(self) -> list[int]:
        """The first choice's tokens."""
        return self.choices[0].token_ids

    @property
    def finish_reason(self) -> FinishReason:
        """Why the first choice ended."""
        return self.choices[0].finish_reason

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Info:
    """A loaded model, and what was chosen for it."""

    family: str
    device: str
    tier: str
    dtype: str
    quantize: str
    vocabulary: int
    context: int
    max_batch: int
    has_tokenizer: bool
    has_encoder: bool
    weight_bytes: int
    workspace_bytes: int
    cache_bytes: int
    page_tokens: int
    task: str = "generate"
    """Or "embed", or "rerank"."""
    dimensions: int = 0
    """The length of an embedding model's vectors."""
    placement: str = ""
    """For a model that is not on one device: the flags that place it the same way again."""
    host_bytes: int = 0
    """What a model on a GPU keeps in host memory."""


@dataclass(frozen=True, slots=True)
class Stats:
    """Counts since the model was loaded, and its present load."""

    steps: int
    computed_tokens: int
    preemptions: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    running_sequences: int
    waiting_sequences: int
    used_pages: int
    cached_pages: int
    total_pages: int


def _alternatives(positions: list[list[tuple[int, float]]]) -> list[list[TokenLogprob]]:
    return [[TokenLogprob(*token) for token in tokens] for tokens in positions]


def _whole_call(_index: int, call_id: str, name: str, arguments: str) -> ToolCall:
    try:
        return ToolCall(id=call_id, name=name, arguments=json.loads(arguments))
    except (ValueError, RecursionError):
        return ToolCall(id=call_id, name=name, arguments=arguments)


def result_of(native: tuple[Any, ...]) -> Result:
    completions, prompt_ids, prompt_logprobs, prompt_top, *rest = native
    choices = [
        Choice(
            text, ids, logprobs, _alternatives(top), reason, score, reasoning, [_whole_call(*call) for call in calls]
        )
        for text, ids, logprobs, top, reason, score, reasoning, calls in completions
    ]
    return Result(choices, prompt_ids, prompt_logprobs, _alternatives(prompt_top), *rest)


def chunk_of(native: tuple[Any, ...]) -> Chunk:
    choice, (text, ids, logprobs, top, reason, _, reasoning, calls) = native
    pieces = [ToolCallPiece(index=index, id=call_id, name=name, arguments=part) for index, call_id, name, part in calls]
    return Chunk(text, ids, logprobs, _alternatives(top), reason, choice, reasoning, pieces)
