"""`layerline verify` for a language model."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
import numpy as np
from tokenizers import Tokenizer

from ....cluster.config import Config
from ....core.text import read_text
from ....core.values import Sampling
from ....errors import ConfigError
from ....initializer.blocking import result_of
from ....initializer.schedule.sequence import Sequence as TokenSequence
from ....launchers.running import open_cluster
from ....models.compile.compiler import Compiled
from ....models.language import Language
from ....models.load.importer import import_model
from ....verify.language import LogitAgreement, least_cut, logits
from ...tables import counted
from ...terminal import say

_SAMPLE = (
    "The ferry leaves the island at seven each morning, whatever the weather. Most of its "
    "passengers are children on their way to school, and they spend the forty minutes finishing "
    "their homework. In winter the crossing is dark in both directions, and the captain turns on "
    "the heating an hour early so that the benches are warm when they come aboard."
)
_DEFAULT_TOKENS = 2048
_LIVE_TOKENS = 32
_NEAR_TIE = 0.01
_NEAR_TIE_IF_QUANTISED = 1.0
"""Between logits. Another processor rounds a quantised product's inputs otherwise."""


def verify_language(
    compiled: Compiled,
    language: Language,
    config: Config,
    sources: Sequence[str],
    *,
    tokens: int | None,
    rtol: float,
    live: bool,
    wait: float,
) -> int:
    """`sources` are text files."""
    text = "\n\n".join(read_text(Path(source), "text") for source in sources or ())
    tokenizer = Tokenizer.from_file(str(compiled.model.store.path(language.tokenizer)))
    ids = tokenizer.encode(text if sources else _SAMPLE).ids[: (tokens or _DEFAULT_TOKENS) + 1]
    if len(ids) < 2:
        raise ConfigError(
            f"{', '.join(sources)} has too little text. Give a few pages, or no file."
        )
    if live:
        return _verify_nodes(compiled, language, config, ids, wait)
    is_lossy = language.precision != "float32"
    if is_lossy and not sources:
        say("This is a short sample. To judge what is lost, name a text file as SOURCE.")
    exact = import_model(replace(config, precision="float32"))
    reference = least_cut(exact.language or language, config)
    if len(reference.roles) > 1:
        say(f"The exact model runs in {len(reference.roles)} parts, to fit this machine's memory.")
    context, following = compiled.deployment.context, iter(ids[1:])
    texts = [ids[:-1][start : start + context] for start in range(0, len(ids) - 1, context)]
    agreement = LogitAgreement()
    for ours, theirs in zip(
        logits(compiled.model, config, texts), logits(exact, reference, texts), strict=True
    ):
        agreement.add(ours, theirs, list(islice(following, len(ours))))
    is_different = math.isinf(agreement.largest) or (not is_lossy and agreement.largest > rtol)
    count = counted(agreement.tokens, "token")
    if is_different:
        click.echo(f"DIFFERENT from the exact model on {count} (rtol {rtol:g}).")
    elif is_lossy:
        click.echo(f"Compared with the float32 model on {count}. This is lossy: no tolerance.")
    else:
        click.echo(f"Equal to the uncut model on {count} (rtol {rtol:g}).")
    mine, its = agreement.perplexities
    click.echo(
        f"Largest difference: {agreement.largest:.2%} of a token's largest logit\n"
        f"Same top token: {agreement.same_top / agreement.tokens:.1%}\n"
        f"Perplexity: {mine:.2f} against {its:.2f} ({mine / its - 1:+.1%})"
    )
    return int(is_different)


def _verify_nodes(
    compiled: Compiled, language: Language, config: Config, ids: list[int], wait: float
) -> int:
    """Nodes return only tokens. Each must be the likeliest here too, or tie with it."""
    with ExitStack() as resources:
        pipeline = open_cluster(
            resources, config, compiled, start_nodes=False, wait=wait, takes_text=True
        ).pipeline
        context = pipeline.compiled.deployment.context
        prompt = ids[: max(context // 2, 1)]
        sequence = TokenSequence(prompt, min(_LIVE_TOKENS, context - len(prompt)), Sampling(), ())
        result_of(pipeline.generate(sequence, lambda _: True))
    reference = least_cut(language, replace(config, context=context))
    rows = (
        row for some in logits(compiled.model, reference, [sequence.tokens[:-1]]) for row in some
    )
    chosen = zip(islice(rows, len(prompt) - 1, None), sequence.tokens[len(prompt) :], strict=True)
    gaps = np.array([row.max() - row[token] for row, token in chosen])
    ties = gaps <= (_NEAR_TIE if language.precision == "float32" else _NEAR_TIE_IF_QUANTISED)
    of_all = f"of {counted(len(gaps), 'token')}"
    if not ties.all():
        click.echo(f"DIFFERENT from the model on this machine in {np.sum(~ties)} {of_all}.")
        return 1
    near = " The others are near ties." * bool(gaps.any())
    click.echo(
        f"The nodes chose as the model on this machine does in {np.sum(gaps == 0)} {of_all}.{near}"
    )
    return 0
