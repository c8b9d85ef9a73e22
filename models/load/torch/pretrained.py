"""A repository, loaded by `transformers`, which loads timm's too."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import safe_open

from ....core.values import EMBEDDING, Array, Scores
from ....errors import ModelError
from ...model import Traits
from ..repository import CONFIG, read_json
from .export import Call, Source, explaining
from .jobs import HIDDEN, Pretrained
from .names import SavedNames
from .preprocessing import measure

_CLASSES = {
    "classifier": "AutoModelForImageClassification",
    "detector": "AutoModelForObjectDetection",
}
_INNER = "inner"
_ANY = torch.export.Dim.AUTO


class _OnPictures(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: Any, run: Callable[[Any, Any], dict[str, Any]]) -> None:
        super().__init__()
        self.inner, self._run = inner, run

    def forward(self, pixel_values: Any) -> dict[str, Any]:
        return self._run(self.inner, pixel_values)


class _OnText(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, input_ids: Any) -> dict[str, Any]:
        return {HIDDEN: self.inner(input_ids=input_ids).last_hidden_state}


def load_pretrained(job: Pretrained) -> Source:
    model, has_pooler = _load(job)
    names = SavedNames(
        {name: _fingerprint(value) for name, value in model.state_dict().items()},
        dict(_saved_fingerprints(job.folder)),
    )
    source = _for_text(model, job) if job.kind == "text" else _for_pictures(model, job, has_pooler)
    return replace(
        source,
        traits=replace(source.traits, synonyms=names.synonyms),
        renamed=lambda path: names(path.removeprefix(_INNER).lstrip(".")),
    )


def _load(job: Pretrained) -> tuple[Any, bool]:
    """With whether a pooler, if it has one, was trained."""
    stated = read_json(job.folder / CONFIG)
    is_known = stated.get("model_type", "timm_wrapper") in transformers.CONFIG_MAPPING
    if "auto_map" in stated and not is_known and not job.trusted:
        raise ModelError(
            "it needs Python code of its own, which would run with your privileges. If you trust "
            "it, pass --trust-model-code (trust_model_code=True)."
        )
    with explaining("`transformers` cannot load it", "Check its files, or upgrade `transformers`."):
        model, loading = getattr(transformers, _CLASSES.get(job.kind, "AutoModel")).from_pretrained(
            job.folder,
            trust_remote_code=job.trusted,
            weights_only=True,
            dtype=torch.float32,
            attn_implementation="eager",  # The others export with guards against NaN.
            output_loading_info=True,
        )
    missing = sorted(loading["missing_keys"])
    unused = ("pooler.", "mask_token", "num_batches_tracked")
    if needed := [name for name in missing if not any(word in name for word in unused)]:
        raise ModelError(
            f"its weights lack '{needed[0]}'{f' and {len(needed) - 1} more' * (len(needed) > 1)}, "
            "which would be random. Choose a model that was trained for this task."
        )
    model.config.use_cache, model.config.return_dict = False, True
    return model.eval(), not any("pooler." in name for name in missing)


def _for_text(model: Any, job: Pretrained) -> Source:
    if model.config.is_encoder_decoder or hasattr(model, "decoder"):
        model = model.get_encoder()
    random, vocabulary = torch.Generator().manual_seed(0), model.config.vocab_size
    lengths = (min(16, job.max_tokens), 2, min(job.max_tokens, 512))
    calls = [Call((torch.randint(vocabulary, (1, n), generator=random),)) for n in lengths]
    return Source(_OnText(model), calls, ({1: _ANY},))


def _for_pictures(model: Any, job: Pretrained, has_pooler: bool) -> Source:
    with explaining("its image processor fails", "Check its files, or upgrade `transformers`."):
        processor = transformers.AutoImageProcessor.from_pretrained(
            job.folder, trust_remote_code=job.trusted
        )

        def process(picture: Image.Image) -> Array:
            return np.asarray(processor(picture, return_tensors="pt")["pixel_values"][0])

        settings, caveat = measure(process)
    random = np.random.default_rng(0)
    pictures = (random.integers(0, 256, (*size, 3), np.uint8) for size in ((30, 40), (45, 35)))
    large = (Image.fromarray(p).resize((16 * p.shape[1], 16 * p.shape[0])) for p in pictures)
    calls = [Call((torch.tensor(process(picture))[None],)) for picture in large]
    config, traits = model.config, Traits(settings, caveat=caveat)
    labels = {int(number): str(label) for number, label in (config.id2label or {}).items()}
    if job.kind == "classifier":
        is_each = config.problem_type == "multi_label_classification" or len(labels) == 1
        scores: Scores = "sigmoid" if is_each else "softmax"
        scores = "raw" if config.problem_type == "regression" else scores
        module = _OnPictures(model, _classify)
        traits = replace(traits, task="classify", scores=scores, labels=labels)
    elif job.kind == "detector":
        module = _OnPictures(model, _detect)
        with explaining("it is no detector of DETR's kind", "Choose another."), torch.no_grad():
            has_background = module(*calls[0].args)["logits"].shape[-1] > len(labels)
        scores = "softmax" if has_background else "sigmoid"
        traits = replace(traits, task="detr", scores=scores, labels=labels)
    else:
        module = _OnPictures(model, partial(_embed, has_pooler=has_pooler))
        traits = replace(traits, task="embed")
    return Source(
        module, calls, ({2: _ANY, 3: _ANY},) if settings.fit == "aspect" else None, traits
    )


def _classify(model: Any, pixels: Any) -> dict[str, Any]:
    return {"logits": model(pixel_values=pixels).logits}


def _detect(model: Any, pixels: Any) -> dict[str, Any]:
    found = model(pixel_values=pixels)
    return {"logits": found.logits, "pred_boxes": found.pred_boxes}


def _embed(model: Any, pixels: Any, has_pooler: bool) -> dict[str, Any]:
    """Of a model for pictures and text, such as CLIP, it runs the half for pictures."""
    found = getattr(model, "get_image_features", model)(pixel_values=pixels)
    vector = found.get("image_embeds", found.get("pooler_output") if has_pooler else None)
    return {EMBEDDING: (found.last_hidden_state[:, 0] if vector is None else vector).flatten(1)}


def _saved_fingerprints(folder: Path) -> Iterator[tuple[str, Hashable]]:
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            yield from ((name, _fingerprint(file.get_tensor(name))) for name in file.keys())  # noqa: SIM118


def _fingerprint(weight: Any) -> Hashable:
    return tuple(weight.shape), weight.flatten()[:32].float().numpy().tobytes()
