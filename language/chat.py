"""A language model's tokenizer and template, joined to a pipeline."""

import logging

from tokenizers import Tokenizer

from ..errors import ConfigError
from ..initializer.pipeline import Pipeline
from ..initializer.schedule.sequence import Sequence
from ..models.model import Model, takes_no_text
from .generation import Generation
from .options import Options
from .prompts import Message, Prompts, as_messages
from .stream import TextStream
from .template import ChatTemplate

log = logging.getLogger(__name__)

_ROOM_FOR_ANSWER = 0.25
"""Of the context, unless `max_tokens` asks for less."""


class Chat:
    """Any thread may use it. It must be closed."""

    def __init__(self, model: Model) -> None:
        """Raises now if the template is broken."""
        if (language := model.language) is None:
            raise takes_no_text(model)
        self._format = language.chat
        self._tokenizer = Tokenizer.from_file(str(model.store.path(language.tokenizer)))
        self._template = ChatTemplate(language.chat.template, model.name)
        self.prompts = Prompts(self._tokenizer, language.chat, self._template)
        try:
            self.prompts.encode(as_messages("Hello"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._template.close()

    def generate(self, pipeline: Pipeline, messages: object, options: Options) -> Generation:
        prompt = self.prompts.encode(as_messages(messages), options.thinking)
        context = pipeline.compiled.deployment.context
        if not prompt:
            raise ConfigError("the model's chat template made nothing of these messages.")
        if len(prompt) >= context:
            raise ConfigError(
                f"the prompt has {len(prompt):,} tokens, but the context of {context:,} must hold "
                "it and its answer. Shorten it, or raise `context`."
            )
        room = context - len(prompt)
        sequence = Sequence(
            prompt,
            min(options.max_tokens or room, room),
            options.sampling(self._format.sampling),
            self._format.end_tokens,
        )
        return Generation(pipeline, sequence, TextStream(self._tokenizer.decode, options.stop))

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
