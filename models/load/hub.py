"""Files from Hugging Face."""

import errno
import logging
import os
import re
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from ...errors import DownloadError, LayerlineError, ModelError
from ..cache import NotCachedError

log = logging.getLogger(__name__)

_REPOSITORY = r"hf:([^/@]+/[^/@]+)(?:@(refs/(?:pr|heads|tags|convert)/[^/]+|[^/]+))?"
_NOT_READABLE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
MODEL_REMEDY = "fetch it elsewhere and name the copy with `model:`"


class NoSuchFileError(ModelError):
    """Hugging Face answered, and does not have it."""


def repository_of(name: str) -> tuple[str, str | None] | None:
    """With its revision, of an `hf:ORG/REPO[@REVISION]` name, which names no file."""
    match = re.fullmatch(f"{_REPOSITORY}/?", name)
    return match and (match[1], match[2])


def download_model(name: str, cached_only: bool) -> Path:
    """The file of an `hf:ORG/REPO/FILE` name."""
    repository, revision, file = _split(name)
    return download(repository, str(file), MODEL_REMEDY, cached_only, revision)


def download_beside(name: str, model: Path, files: list[str], cached_only: bool) -> None:
    """Put a model's data files beside `model`, from the same commit as it."""
    repository, _, file = _split(name)
    commit = model.parents[len(file.parts) - 1].name  # The cache has a folder for each.
    for other in files:
        relative = PurePosixPath(other.replace("\\", "/"))
        if _stays_inside(relative):  # The rest are refused where the weights are read.
            download(repository, str(file.parent / relative), MODEL_REMEDY, cached_only, commit)


def download_code(repository: str, commit: str) -> None:
    """A repository's Python files, for a user who trusts them."""
    import huggingface_hub

    try:
        files = huggingface_hub.list_repo_files(repository, revision=commit)
    except Exception as error:
        raise _failure(error, repository, repository, MODEL_REMEDY) from None
    for file in files:
        if file.endswith(".py"):
            download(repository, file, MODEL_REMEDY, False, commit)


def download(
    repository: str, file: str, remedy: str, cached_only: bool, revision: str | None = None
) -> Path:
    """A file that was fetched once is used from then on, with no need of a network."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It would log each of its retries.
    import huggingface_hub

    from .hub_blobs import fetch_blob

    is_chosen = revision and not re.fullmatch("[0-9a-f]{40}", revision)
    name = f"{repository}{f'@{revision}' if is_chosen else ''}/{file}"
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
    except Exception as error:  # Its HTTP library's errors come through as they are.
        raise _failure(error, repository, name, remedy) from None


def _failure(error: Exception, repository: str, name: str, remedy: str) -> LayerlineError:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return ModelError(
            f"{repository} is gated. Accept its terms on its page at Hugging Face, and set "
            "HF_TOKEN to an access token of that account."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError(
            f"Hugging Face has no {name}: the repository has no such branch, tag or commit. "
            "Check what follows the @."
        )
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    is_absent = status == HTTPStatus.NOT_FOUND
    if status in _NOT_READABLE or isinstance(error, errors.HFValidationError):
        return (NoSuchFileError if is_absent else ModelError)(
            f"Hugging Face has no {name} that you may read. Check the spelling; for a private "
            "or gated model, set HF_TOKEN."
        )
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return DownloadError(
            f"the disk has no room for {name}. Make room in {constants.HF_HUB_CACHE}, or set "
            "HF_HOME to another folder."
        )
    cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
    return DownloadError(
        f"cannot download {name} from Hugging Face: {cause}.\n"
        f"It is needed only once, and only on this machine. Check the network, or {remedy}."
    )


def _split(name: str) -> tuple[str, str | None, PurePosixPath]:
    match = re.fullmatch(f"{_REPOSITORY}/(.*[^/])", name)
    if not match or not _stays_inside(PurePosixPath(match[3])):
        raise ModelError(
            f"'{name}' does not name a file on Hugging Face, nor a repository. Write "
            "hf:ORG/REPO/FILE, or hf:ORG/REPO, as in hf:microsoft/resnet-50."
        )
    return match[1], match[2], PurePosixPath(match[3])


def _stays_inside(path: PurePosixPath) -> bool:
    return not path.is_absolute() and ".." not in path.parts
