"""One prompt and its answer, and the tensors of each of its pieces."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from ...core import sequence_names as names
from ...core.values import Array, Sampling


class Sequence:
    def __init__(
        self, prompt: Iterable[int], max_tokens: int, sampling: Sampling, ends: Collection[int]
    ) -> None:
        self.tokens = list(prompt)
        """The prompt, and then the tokens that were accepted. It only ever grows."""
        self.prompt_length = len(self.tokens)
        self._max_tokens = max_tokens
        self._sampling = sampling
        self._ends = ends

    @property
    def answer(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def has_end_token(self) -> bool:
        return len(self.tokens) > self.prompt_length and self.tokens[-1] in self._ends

    @property
    def is_complete(self) -> bool:
        return self.has_end_token or len(self.tokens) - self.prompt_length >= self._max_tokens

    def inputs(self, start: int, stop: int) -> dict[str, Array]:
        """Only a piece that reaches the last token is sampled, so no token is drawn twice."""
        sampling, is_last = self._sampling, stop == len(self.tokens)
        penalties = self._penalties() if is_last else {}
        settings = [sampling.temperature, sampling.top_k, sampling.top_p]
        return {
            names.TOKENS: np.array(self.tokens[start:stop], np.int64),
            names.ROWS: np.array([stop - start - 1] * is_last, np.int64),
            names.DRAWS: np.array([_draw(sampling.seed, stop)] * is_last, np.uint64),
            names.SAMPLING: np.array(settings if is_last else [0, 0, 1], np.float32),
            names.PENALISED: np.array(list(penalties), np.int64),
            names.PENALTIES: np.array(list(penalties.values()), np.float32).reshape(-1, 2).T,
        }

    def _penalties(self) -> dict[int, tuple[float, float]]:
        sampling = self._sampling
        factor = sampling.repetition_penalty
        each, once = sampling.frequency_penalty, sampling.presence_penalty
        penalties = dict.fromkeys(self.tokens if factor != 1 else (), (factor, 0.0))
        counts = Counter(self.answer if each or once else ())
        return penalties | {token: (factor, each * n + once) for token, n in counts.items()}


def _draw(seed: int, position: int) -> int:
    """From nothing else, so that a token depends only on the tokens before it."""
    digest = hashlib.blake2b(f"{seed} {position}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
