"""Cutting a language model. Its state and positions never travel: each node makes its own."""

from ...cluster.config import Config, InputSettings, Role
from ...core import sequence_names as names
from ...core.values import DEFAULT_ENGINE, LOSSY_CODECS, Deployment, Digest, Part
from ...engine.sequences import made_on_the_node
from ...errors import ConfigError
from ..footprint import Footprint
from ..graph import is_quantised
from ..language import DEFAULT_CONTEXT, EMBEDDING, Architecture, Outline, whole_state
from ..model import Model
from ..shapes import for_one_frame
from ..weights import save_slice
from .codecs import apply_codecs
from .cut import cut


def context_for(shape: Architecture, config: Config) -> int:
    most = shape.max_context
    if config.context and config.context > most:
        raise ConfigError(
            f"{config.origin.at('context')}`context` is {config.context:,}, but {config.model} "
            f"takes {most:,} tokens at most. Lower it."
        )
    return config.context or min(DEFAULT_CONTEXT, most)


def check_settings(shape: Architecture, config: Config) -> None:
    def refuse(what: str, remedy: str, *keys: str) -> ConfigError:
        return ConfigError(f"{config.origin.at(*keys)}a language model cannot {what}. {remedy}")

    given = {"input": config.input != InputSettings(), "scores": config.scores not in (None, "raw")}
    given |= {key: bool(getattr(config, key)) for key in ("decode", "labels", "calibration")}
    for key in filter(given.get, given):
        raise refuse(f"use `{key}`", "Remove it.", key)
    for name, host in config.hosts.items():
        if host.engine not in (None, DEFAULT_ENGINE) or host.device not in (None, "cpu"):
            remedy = "Remove `engine` and `device`: it runs on ONNX Runtime, on the processor."
            raise refuse("use these settings", remedy, "hosts", name)
    blocks = [f"layers.{number}" for number in range(shape.layers)]
    for role in config.roles:
        at = "roles", role.name
        if len(role.parts) > 1:
            key = "tiles" if role.tiled else "shards"
            raise refuse(f"have `{key}`", "Give it more roles, with fewer layers each.", *at, key)
        if role.compress in LOSSY_CODECS:
            raise refuse(f"use {role.compress}", "Its cuts are small: remove it.", *at, "compress")
        if role.batch.size > 1:
            raise refuse("have `batch`", "Remove it: its batches form by themselves.", *at, "batch")
        for name in role.until:
            if name != EMBEDDING and name not in blocks:
                remedy = f"Cuts fall after {EMBEDDING}, or after layers.0 to {blocks[-1]}."
                raise refuse(f"be cut at '{name}'", remedy, *at, "until")


def blocks_of_roles(shape: Architecture, config: Config) -> list[tuple[Role, int]]:
    """In running order, each with the number of its blocks. Call `check_settings` first."""

    def end(role: Role) -> int:
        if not role.until:
            return shape.layers
        return max(0 if n == EMBEDDING else int(n.partition(".")[2]) + 1 for n in role.until)

    roles = sorted(config.roles, key=lambda role: (not role.until, end(role)))
    starts = [0, *map(end, roles)]
    return [(role, end(role) - start) for role, start in zip(roles, starts, strict=False)]


def deploy_language(
    model: Model, outline: Outline, config: Config, outputs: dict[str, str], key: Digest
) -> Deployment:
    """`config` has its context."""
    context, shape = config.context or DEFAULT_CONTEXT, outline.architecture
    footprint = Footprint.of(outline)
    state = whole_state(shape, context)
    local = made_on_the_node(state)
    pieces = cut(model, config, list(dict.fromkeys(outputs.values())))
    edges = apply_codecs(pieces, for_one_frame(pieces.whole, None)).edges
    parts = []
    for index, (role, _) in enumerate(pieces.parts):
        graph = pieces.graphs[index]
        inputs = {value.name for value in graph.graph.input}
        own = tuple(each for each in state if each.inputs[0] in inputs)
        ends = names.TOKENS in inputs, names.IS_SAMPLED in inputs
        parts.append(
            Part(
                role.name,
                save_slice(graph, model.store),
                working_bytes=footprint.working_bytes(context, is_last=ends[1]),
                is_quantised=is_quantised(graph.graph),
                state=own,
                loaded_bytes=footprint.loaded_bytes(len(own) // 2, *ends, context),
            )
        )
    return Deployment(
        id=key,
        parts=tuple(parts),
        edges=tuple(edge for edge in edges if edge.tensor not in local),
        inputs=tuple(model.graph.tensor_type(n) for n in model.graph.inputs if n not in local),
        outputs={name: tensor for name, tensor in outputs.items() if tensor not in local},
        context=context,
    )
