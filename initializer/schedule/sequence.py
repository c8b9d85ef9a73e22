"""One prompt and its answer, and the tensors of each of its pieces."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from ...core import sequence_names as names
from ...core.values import Array, Sampling
from .guesses import Tally


class Sequence:
    def __init__(
        self, prompt: Iterable[int], max_tokens: int, sampling: Sampling, ends: Collection[int]
    ) -> None:
        self.tokens = list(prompt)
        """The prompt, and then the tokens that were accepted. It only ever grows."""
        self.prompt_length = len(self.tokens)
        self.max_length = self.prompt_length + max_tokens
        self.guesses = Tally()
        self._sampling = sampling
        self._ends = ends

    @property
    def has_end_token(self) -> bool:
        return len(self.tokens) > self.prompt_length and self.tokens[-1] in self._ends

    @property
    def is_complete(self) -> bool:
        return self.ends_with(self.tokens)

    def ends_with(self, tokens: list[int]) -> bool:
        """Whether nothing would follow these, which are its own and perhaps guesses."""
        has_end = len(tokens) > self.prompt_length and tokens[-1] in self._ends
        return has_end or len(tokens) >= self.max_length

    def inputs(self, tokens: list[int], start: int, sampled_from: int) -> dict[str, Array]:
        """For the piece that ends `tokens`, which are this sequence's and perhaps guesses.

        The token after each position from `sampled_from` on is wanted.
        """
        sampling, positions = self._sampling, range(start, len(tokens))
        lengths = [position + 1 for position in positions if position >= sampled_from]
        penalties = [self._penalties(tokens[:length]) for length in lengths]
        settings = [
            (sampling.temperature, sampling.top_k, sampling.top_p, len(p)) for p in penalties
        ]
        amounts = [amount for row in penalties for amount in row.values()]
        return {
            names.TOKENS: np.array(tokens[start:], np.int64),
            names.IS_SAMPLED: np.array(positions) >= sampled_from,
            names.DRAWS: np.array([_draw(sampling.seed, length) for length in lengths], np.uint64),
            names.SAMPLING: np.array(settings, np.float32).reshape(-1, 4),
            names.PENALISED: np.array([token for row in penalties for token in row], np.int64),
            names.PENALTIES: np.array(amounts, np.float32).reshape(-1, 2),
        }

    def _penalties(self, tokens: list[int]) -> dict[int, tuple[float, float]]:
        sampling = self._sampling
        factor = sampling.repetition_penalty
        each, once = sampling.frequency_penalty, sampling.presence_penalty
        penalties = dict.fromkeys(tokens if factor != 1 else (), (factor, 0.0))
        counts = Counter(tokens[self.prompt_length :] if each or once else ())
        return penalties | {token: (factor, each * n + once) for token, n in counts.items()}


def _draw(seed: int, position: int) -> int:
    """From nothing else, so that a token depends only on the tokens before it."""
    digest = hashlib.blake2b(f"{seed} {position}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
