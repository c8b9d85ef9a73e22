"""Guessing how a text goes on. A guess can change how soon a token comes, but never which."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

from tokenizers import Tokenizer

from ..cluster.config import Config
from ..cluster.paths import LOOKUP
from ..core.sequence_names import SAMPLED
from ..core.values import MAX_PIECE
from ..engine.base import CancelToken, EngineError
from ..engine.ort import OrtEngine
from ..engine.sequences import Member, new_buffers, run_members
from ..errors import ConfigError
from ..initializer.schedule.sequence import Sequence
from ..initializer.schedule.slots import shared_length
from ..models.language import DEFAULT_CONTEXT, Language, whole_state
from ..models.load.importer import import_draft
from ..models.model import Model

_MATCH_LENGTHS = (8, 4, 3, 2)


class Draft(Protocol):
    def guess(self, sequence: Sequence, tokens: list[int], count: int) -> Future[list[int]]:
        """Up to so many that may follow `tokens`. Never waits."""

    def close(self) -> None: ...


def open_draft(config: Config, language: Language, tokenizer: Tokenizer) -> Draft | None:
    """For the model with this language and tokenizer."""
    if config.draft is None:
        return None
    if config.draft == LOOKUP:
        return Lookup()
    model = import_draft(config)
    assert model.language
    own = Tokenizer.from_file(str(model.store.path(model.language.tokenizer)))
    if _plain_tokens(own) != _plain_tokens(tokenizer):
        raise ConfigError(
            f"{config.origin.at('draft')}{config.draft} has another vocabulary than "
            f"{config.model}, so its guesses would mean other words. Use a small model of the "
            f"same family, or `draft: {LOOKUP}`."
        )
    context = config.context or DEFAULT_CONTEXT
    return ModelDraft(model, model.language, context, language.architecture.vocabulary)


def _plain_tokens(tokenizer: Tokenizer) -> dict[str, int]:
    """Models of one family may name their control tokens differently."""
    added = tokenizer.get_added_tokens_decoder()
    return {text: token for text, token in tokenizer.get_vocab().items() if token not in added}


class Lookup:
    """Where the text's last few tokens came before, it guesses what followed them then."""

    def guess(self, sequence: Sequence, tokens: list[int], count: int) -> Future[list[int]]:
        text, guesses = "".join(map(chr, tokens)), Future[list[int]]()
        places = ((text.rfind(text[-n:], 0, -1), n) for n in _MATCH_LENGTHS)
        start = next((at + n for at, n in places if at >= 0), len(tokens))
        guesses.set_result(tokens[start : start + count])
        return guesses

    def close(self) -> None:
        pass


class ModelDraft:
    """A small model, on one thread. It samples with the sequence's own draws, so that it agrees
    with the large one far more often than chance would have it."""

    def __init__(self, model: Model, language: Language, context: int, vocabulary: int) -> None:
        self._context = min(context, language.architecture.max_context)
        # Models of one family may pad their vocabularies differently.
        self._last_token = min(vocabulary, language.architecture.vocabulary) - 1
        self._state = whole_state(language.architecture, self._context)
        self._buffers = new_buffers(self._state)
        self._held: list[int] = []
        self._engine = OrtEngine(model.store.path(model.whole.graph), threads=1)
        self._closing = CancelToken()
        self._thread = ThreadPoolExecutor(1, "draft")

    def guess(self, sequence: Sequence, tokens: list[int], count: int) -> Future[list[int]]:
        with suppress(RuntimeError):  # It has been closed.
            return self._thread.submit(self._guess, sequence, tokens, count)
        return Future()

    def close(self) -> None:
        self._closing.cancel()
        self._thread.shutdown()
        self._engine.close()

    def _guess(self, sequence: Sequence, tokens: list[int], count: int) -> list[int]:
        known = [min(token, self._last_token) for token in tokens]
        try:
            while len(known) < min(len(tokens) + count, self._context + 1):
                known.append(min(self._next_token(sequence, known), self._last_token))
        except EngineError:
            if not self._closing.is_cancelled:
                raise
        return known[len(tokens) :]

    def _next_token(self, sequence: Sequence, tokens: list[int]) -> int:
        del self._held[shared_length(self._held, tokens) :]
        while (start := len(self._held)) < len(tokens):
            stop = min(start + MAX_PIECE, len(tokens))
            inputs = sequence.inputs(tokens[:stop], start, sampled_from=len(tokens) - 1)
            member = Member(inputs, range(start, stop), self._buffers)
            [outputs] = run_members(self._engine, self._state, [member], self._closing)
            self._held += tokens[start:stop]
        return int(outputs[SAMPLED][-1])
