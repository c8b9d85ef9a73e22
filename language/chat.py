"""A language model's tokenizer, template and draft, joined to a pipeline."""

from collections.abc import Callable
from functools import partial

from tokenizers import Tokenizer

from ..cluster.config import Config
from ..errors import ConfigError
from ..initializer.pipeline import Pipeline
from ..initializer.schedule.sequence import Sequence
from ..models.model import Model, takes_no_text
from .draft import Draft, open_draft
from .generation import Generation
from .options import ContextError, Options
from .prompts import Message, Prompts, as_messages
from .stream import TextStream
from .template import ChatTemplate

_ROOM_FOR_ANSWER = 0.25
"""Of the context, unless `max_tokens` asks for less."""


class Chat:
    """Any thread may use it. It must be closed."""

    def __init__(self, model: Model, config: Config) -> None:
        """Raises now if the template or the draft is broken."""
        if (language := model.language) is None:
            raise takes_no_text(model)
        self._format = language.chat
        self._vocabulary = language.architecture.vocabulary
        self._tokenizer = Tokenizer.from_file(str(model.store.path(language.tokenizer)))
        self._longest_token = max(map(len, self._tokenizer.get_vocab()))
        self._template = ChatTemplate(language.chat.template, model.name)
        self._draft: Draft | None = None
        self.prompts = Prompts(self._tokenizer, language.chat, self._template)
        try:
            if language.chat.template:  # Without one, it can still go on from a text.
                self.check_template()
            self._draft = open_draft(config, language, self._tokenizer)
        except BaseException:
            self.close()
            raise

    def check_template(self) -> None:
        self.prompts.encode(as_messages("Hello"))

    def close(self) -> None:
        self._template.close()
        if self._draft:
            self._draft.close()

    def generate(self, pipeline: Pipeline, messages: object, options: Options) -> Generation:
        context = pipeline.compiled.deployment.context
        return self.start(pipeline, self.encode_messages(messages, context, options), options)

    def encode_messages(self, given: object, context: int, options: Options) -> list[int]:
        messages = as_messages(given)
        self._require_room_for(sum(len(each["content"]) + 1 for each in messages), context)
        if not (prompt := self.prompts.encode(messages, options.thinking)):
            raise ConfigError("the model's chat template made nothing of these messages.")
        return _within(prompt, context)

    def encode_text(self, text: str | list[int], context: int) -> list[int]:
        """For a text that is to be continued, or its token ids."""
        if isinstance(text, str):
            self._require_room_for(len(text), context)
            text = self.prompts.encode_text(text)
        if not text:
            raise ConfigError("the prompt is empty. Give some text to go on from.")
        if min(text) < 0 or max(text) >= self._vocabulary:
            raise ConfigError(f"this model's token ids run from 0 to {self._vocabulary - 1}.")
        return _within(text, context)

    def start(
        self,
        pipeline: Pipeline,
        prompt: list[int],
        options: Options,
        on_news: Callable[[], None] = lambda: None,
        is_continued: bool = False,
    ) -> Generation:
        """Never waits. `on_news` is called when there is more text, and at the end.

        If the prompt `is_continued`, the answer keeps the space before its first word.
        """
        room = pipeline.compiled.deployment.context - len(prompt)
        sequence = Sequence(
            prompt,
            min(options.max_tokens or room, room),
            options.sampling(self._format.sampling),
            self._format.end_tokens,
        )
        stream = TextStream(self._tokenizer.decode, options.stop, prompt[-1:] * is_continued)
        guess = partial(self._draft.guess, sequence) if self._draft else None
        return Generation(pipeline, sequence, stream, guess, on_news)

    def fitted(self, messages: list[Message], context: int, options: Options) -> list[Message]:
        """A conversation less its oldest turns, if it would leave an answer too little room."""
        room = min(options.max_tokens or context, int(context * _ROOM_FOR_ANSWER))
        first = int(messages[0]["role"] == "system")
        kept = list(messages)
        while len(kept) > first + 1:
            if len(self.prompts.encode(kept, options.thinking)) + room <= context:
                break
            del kept[first : first + 2]
        return kept

    def _require_room_for(self, characters: int, context: int) -> None:
        """Tokenizing takes a hundred times a text's size in memory."""
        if characters > context * self._longest_token:
            raise ContextError(f"{characters:,} characters", context)


def _within(prompt: list[int], context: int) -> list[int]:
    if len(prompt) >= context:
        raise ContextError(f"{len(prompt):,} tokens", context)
    return prompt
