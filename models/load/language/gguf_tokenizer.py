"""A GGUF file's vocabulary as a Tokenizer that gives llama.cpp's ids."""

from pathlib import Path

from gguf import TokenType
from pydantic import BaseModel
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    normalizers,
    pre_tokenizers,
    processors,
)
from tokenizers.models import BPE

from ....errors import ModelError
from ..repository import unsupported

_SPACE = "\u2581"


def _words(digits: int) -> str:
    """The pattern by which Llama 3 and Qwen2 split a text before they merge its bytes."""
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
        rf"|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3")

# A file only names its way of splitting.
_SPLITS = {
    **{name: [_words(3)] for name in _LLAMA3},
    **{name: [_words(1)] for name in ("qwen2", "deepseek-r1-qwen")},
    "smollm": [r"\p{N}", _GPT2_WORDS],
    "gpt-2": [_GPT2_WORDS],
}


class Vocabulary(BaseModel):
    """The keys under `tokenizer.ggml`."""

    model: str
    tokens: list[str]
    token_type: list[int]
    pre: str = "default"
    merges: list[str] = []
    scores: list[float] = []
    add_space_prefix: bool = True
    add_bos_token: bool | None = None
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None
    eom_token_id: int | None = None


def build_tokenizer(vocabulary: Vocabulary, path: Path) -> Tokenizer:
    remedy = "Use the model's safetensors, which come with a tokenizer.json."
    if vocabulary.model not in ("gpt2", "llama"):
        raise unsupported(path, f"a tokenizer of the kind '{vocabulary.model}'", remedy)
    if vocabulary.model == "gpt2" and vocabulary.pre not in _SPLITS:
        raise unsupported(path, f"the pre-tokenizer '{vocabulary.pre}'", remedy)
    try:
        build = _byte_level if vocabulary.model == "gpt2" else _sentence_piece
        tokenizer = build(vocabulary, {text: n for n, text in enumerate(vocabulary.tokens)})
        kinds = zip(vocabulary.tokens, vocabulary.token_type, strict=True)
        tokenizer.add_tokens(
            [
                AddedToken(text, special=kind != TokenType.USER_DEFINED, normalized=False)
                for text, kind in kinds
                if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
            ]
        )
        _begin_texts_as_llama_cpp_does(tokenizer, vocabulary)
    except Exception as error:  # The library raises no narrower class.
        raise ModelError(f"{path} has a damaged tokenizer: {error}. Download it again.") from None
    return tokenizer


def _begin_texts_as_llama_cpp_does(tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
    """For a text with no template, which would write the first token itself."""
    is_usual = vocabulary.model == "llama" or vocabulary.pre in _LLAMA3
    is_added = is_usual if vocabulary.add_bos_token is None else vocabulary.add_bos_token
    if is_added and vocabulary.bos_token_id is not None:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="first $A", special_tokens=[("first", vocabulary.bos_token_id)]
        )


def _byte_level(vocabulary: Vocabulary, ids: dict[str, int]) -> Tokenizer:
    merges = [(a, b) for a, _, b in (merge.partition(" ") for merge in vocabulary.merges)]
    tokenizer = Tokenizer(BPE(ids, merges, ignore_merges=vocabulary.pre in _LLAMA3))
    splits = [pre_tokenizers.Split(Regex(each), "isolated") for each in _SPLITS[vocabulary.pre]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(vocabulary: Vocabulary, ids: dict[str, int]) -> Tokenizer:
    """It has no list of merges: any two tokens that make a third merge, the best-scored first."""
    entries = zip(vocabulary.scores, vocabulary.tokens, vocabulary.token_type, strict=True)
    merges = [
        (text[:cut], text[cut:])
        for _, text, kind in sorted(entries, key=lambda entry: -entry[0])
        if kind == TokenType.NORMAL
        for cut in range(len(text) - 1, 0, -1)
        if text[:cut] in ids and text[cut:] in ids
    ]
    tokenizer = Tokenizer(BPE(ids, merges, byte_fallback=True))
    prefix = [normalizers.Prepend(_SPACE)] if vocabulary.add_space_prefix else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    spaces = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*spaces, decoders.Strip(" ", len(prefix), 0)])
    return tokenizer
