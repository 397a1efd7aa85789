"""The requests of one call of generate."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

from unspool import _engine
from unspool._errors import Error, InputError
from unspool._requests import defaults_of, prompt_or_messages, prompts_of, request_of
from unspool._results import Result, result_of

# The engine starts on the first group while the next is tokenized, and Ctrl-C is noticed between groups.
_GROUP = 512
# Characters or ids that take a millisecond or so to tokenize.
_QUICK_LENGTH = 16 << 10


class Batch:
    """A context manager, which cancels whatever is left when its block ends."""

    def __init__(self, prompts: object, fields: Mapping[str, Any], return_exceptions: bool) -> None:
        self._defaults = defaults_of(fields)
        self._prompts, self._is_single = prompts_of(prompt_or_messages(prompts, fields))
        self._return_exceptions = return_exceptions
        self._running: dict[int, _engine.Stream] = {}
        self._outcomes: dict[int, Result | Error] = {}
        self._has_ended = False

    def __enter__(self) -> "Batch":
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        for stream in list(self._running.values()):
            stream.cancel()

    def is_quick_to_submit(self) -> bool:
        """Whether an event loop can afford to."""
        prompts = self._prompts[: _GROUP + 1]
        lengths = (len(p) if isinstance(p, Sized) and not isinstance(p, Mapping) else _QUICK_LENGTH for p in prompts)
        return len(prompts) <= _GROUP and sum(lengths) < _QUICK_LENGTH

    def submit(self, engine: _engine.Engine) -> None:
        """Everything at once, so that a bad prompt is met early. On another thread it stops when the block ends."""
        try:
            for first in range(0, len(self._prompts), _GROUP):
                if self._has_ended:
                    break
                self._submit(engine, first)
        finally:
            if self._has_ended:
                self.__exit__()

    def streams(self) -> Iterator[_engine.Stream]:
        """Yields each stream before it takes its result."""
        for index in list(self._running):
            yield self._running[index]
            self._collect(index)

    def outcome(self) -> Any:
        outcomes = [self._outcomes[index] for index in range(len(self._prompts))]
        return outcomes[0] if self._is_single else outcomes

    def _submit(self, engine: _engine.Engine, first: int) -> None:
        requests = {}
        for index, prompt in enumerate(self._prompts[first : first + _GROUP], first):
            try:
                requests[index] = request_of(prompt, self._defaults)
            except InputError as error:
                self._refuse(index, error)
        self._running.update(zip(requests, engine.submit(list(requests.values())), strict=True))
        for index in requests:
            if self._running[index].is_refused():
                self._collect(index)

    def _collect(self, index: int) -> None:
        try:
            result = result_of(self._running[index].result())
        except InputError as error:
            self._refuse(index, error)
        else:
            if any(choice.finish_reason == "cancelled" for choice in result.choices):
                raise Error("the model was closed while it generated")
            self._outcomes[index] = result
        del self._running[index]

    def _refuse(self, index: int, error: InputError) -> None:
        position = None if self._is_single else index
        if self._return_exceptions:
            self._outcomes[index] = InputError(str(error), error.param, position)
        elif self._is_single:
            raise error
        else:
            raise InputError(f"prompts[{index}]: {error}", error.param, position) from None
