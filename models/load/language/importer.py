"""Converting a language model once for each precision."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from ....core.store import Store, StoreError, digest_of_values
from ....core.values import Slice
from ...cache import cached, code_digest
from ...language import Language, Outline
from ...model import Model
from ...normal_form import store_in_normal_form
from .checkpoint import Checkpoint
from .folder import architecture_in, files_of, read_folder
from .gguf_file import read_gguf
from .graph import build_graph
from .quantise import forms_for, is_converted

log = logging.getLogger(__name__)

_CODE = code_digest("models/load/language")
_SPARE_BYTES = 50_000_000


@dataclass(frozen=True)
class _Converted:
    whole: Slice
    language: Language


def import_language_model(name: str, path: Path, precision: str, store: Store) -> Model:
    """Files are known by their size and date, as hashing gigabytes would slow every start."""
    files = [
        (file.resolve(), file.stat()) for file in (files_of(path) if path.is_dir() else [path])
    ]
    stamps = [(file, status.st_size, status.st_mtime_ns) for file, status in files]
    made = cached(
        store,
        digest_of_values("language model", stamps, precision),
        _Converted,
        lambda made: (*made.whole.files, made.language.tokenizer),
        lambda: _convert(
            name, (read_folder if path.is_dir() else read_gguf)(path), precision, store
        ),
        _CODE,
    )
    return Model(name, made.whole, store, language=made.language)


def read_outline(path: Path, precision: str) -> Outline:
    """Of a folder, it reads only config.json."""
    if path.is_dir():
        shape = architecture_in(path)
        return Outline(shape, forms_for(shape, precision, {}))
    return _outline(read_gguf(path), precision)


def _outline(checkpoint: Checkpoint, precision: str) -> Outline:
    checkpoint.check()
    shape = checkpoint.architecture
    return Outline(shape, forms_for(shape, precision, checkpoint.weights))


def _convert(name: str, checkpoint: Checkpoint, precision: str, store: Store) -> _Converted:
    outline, weights = _outline(checkpoint, precision), checkpoint.weights
    forms, size, result = outline.forms, outline.stored_bytes, outline.precision
    _require_room(name, size, store)
    log.info("Converting %s to %s: %.0f MB", name, result, size / 1e6)
    kinds = {
        weight.kind.name for key, weight in weights.items() if is_converted(weight, forms[key])
    }
    if kinds and precision == "int8" and result == "int8":
        log.info(
            "Its %s tensors become int8. `precision: int4` is smaller, and loses some quality.",
            " and ".join(sorted(kinds)),
        )
    whole = store_in_normal_form(build_graph(outline, weights, store), store.folder, store)
    tokenizer = store.add(checkpoint.tokenizer.to_str().encode())
    return _Converted(whole, Language(outline.architecture, forms, tokenizer, checkpoint.chat))


def _require_room(name: str, size: int, store: Store) -> None:
    folder = next(path for path in (store.folder, *store.folder.parents) if path.exists())
    if (free := shutil.disk_usage(folder).free) < size + _SPARE_BYTES:
        raise StoreError(
            f"converting {name} needs {(size + _SPARE_BYTES) / 1e6:,.0f} MB in {store.folder}, "
            f"which has {free / 1e6:,.0f} MB free. Make room there, or set LAYERLINE_CACHE to "
            "another folder."
        )
