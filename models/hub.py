"""Files from Hugging Face."""

import logging
import os
from pathlib import Path

from ..errors import DownloadError, ModelError

log = logging.getLogger(__name__)


def download(repository: str, file: str, remedy: str) -> Path:
    """A file that was fetched once is used from then on, with no need of a network."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It would log each of its retries.
    import huggingface_hub
    from huggingface_hub import errors

    name = f"{repository}/{file}"
    try:
        known = huggingface_hub.try_to_load_from_cache(repository, file)
        if isinstance(known, str):
            return Path(known)
        log.info("Downloading %s from Hugging Face", name)
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except (
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
        errors.HFValidationError,
    ):
        raise ModelError(
            f"Hugging Face has no {name} that you may read. Check the spelling; for a private or "
            "gated model, set HF_TOKEN."
        ) from None
    except Exception as error:  # Its HTTP library's errors come through as they are.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise DownloadError(
            f"cannot download {name} from Hugging Face: {cause}.\n"
            f"It is needed only once, and only on this machine. Check the network, or {remedy}."
        ) from None
