"""Files from Hugging Face."""

import errno
import logging
import os
import re
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from ...errors import DownloadError, ModelError
from ..cache import NotCachedError

log = logging.getLogger(__name__)

_NAME = re.compile(r"hf:([^/]+/[^/]+)/(.*[^/])")
MODEL_REMEDY = "fetch it elsewhere and name the copy with `model:`"


class NoSuchFileError(ModelError):
    """Hugging Face answered, and does not have it."""


def repository_of(name: str) -> str | None:
    """Of an `hf:ORG/REPO` name, which names no file."""
    match = re.fullmatch(r"hf:([^/]+/[^/]+)/?", name)
    return match and match[1]


def download_model(name: str, cached_only: bool) -> Path:
    """The file of an `hf:ORG/REPO/FILE` name."""
    repository, file = _split(name)
    return download(repository, str(file), MODEL_REMEDY, cached_only)


def download_beside(name: str, model: Path, files: list[str], cached_only: bool) -> None:
    """Put a model's data files beside `model`, from the same commit as it."""
    repository, file = _split(name)
    commit = model.parents[len(file.parts) - 1].name  # The cache has a folder for each.
    for other in files:
        relative = PurePosixPath(other.replace("\\", "/"))
        if _stays_inside(relative):  # The rest are refused where the weights are read.
            download(repository, str(file.parent / relative), MODEL_REMEDY, cached_only, commit)


def download(
    repository: str, file: str, remedy: str, cached_only: bool, revision: str | None = None
) -> Path:
    """A file that was fetched once is used from then on, with no need of a network."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It would log each of its retries.
    import huggingface_hub
    from huggingface_hub import errors

    from .hub_blobs import fetch_blob

    name = f"{repository}/{file}"
    try:
        known = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(known, str):
            return Path(known)
        if cached_only:
            raise NotCachedError
        # The download itself would try for half a minute before it said that there is no network.
        url = huggingface_hub.hf_hub_url(repository, file, revision=revision)
        found = huggingface_hub.get_hf_file_metadata(url)
        log.info("Downloading %s from Hugging Face", name)
        if found.size and found.etag and re.fullmatch("[0-9a-f]{64}", found.etag):
            folder = f"models--{repository.replace('/', '--')}"
            cache = huggingface_hub.constants.HF_HUB_CACHE
            fetch_blob(url, found.size, Path(cache, folder, "blobs", found.etag))
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except NotCachedError:
        raise
    except errors.GatedRepoError:
        raise ModelError(
            f"{repository} is gated. Accept its terms on its page at Hugging Face, and set "
            "HF_TOKEN to an access token of that account."
        ) from None
    except Exception as error:  # Its HTTP library's errors come through as they are.
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        unknown = errors.RepositoryNotFoundError | errors.HFValidationError
        if status == HTTPStatus.NOT_FOUND or isinstance(error, unknown):
            raise NoSuchFileError(
                f"Hugging Face has no {name} that you may read. Check the spelling; for a private "
                "or gated model, set HF_TOKEN."
            ) from None
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise DownloadError(
                f"the disk has no room for {name}. Make room in "
                f"{huggingface_hub.constants.HF_HUB_CACHE}, or set HF_HOME to another folder."
            ) from None
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise DownloadError(
            f"cannot download {name} from Hugging Face: {cause}.\n"
            f"It is needed only once, and only on this machine. Check the network, or {remedy}."
        ) from None


def _split(name: str) -> tuple[str, PurePosixPath]:
    match = _NAME.fullmatch(name)
    if not match or not _stays_inside(PurePosixPath(match[2])):
        raise ModelError(
            f"'{name}' does not name a file on Hugging Face. Write hf:ORG/REPO/FILE, as in "
            "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx, or hf:ORG/REPO for a language model."
        )
    return match[1], PurePosixPath(match[2])


def _stays_inside(path: PurePosixPath) -> bool:
    return not path.is_absolute() and ".." not in path.parts
