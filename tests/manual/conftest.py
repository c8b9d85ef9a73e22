import pytest

from layerline.cluster.load import load_config
from layerline.models.load.importer import import_model
from layerline.models.load.language.folder import download_folder
from layerline.models.load.repository import Repository
from support.network import Network
from support.pytorch import converted


@pytest.fixture
def own_machine():
    """Runs a command where the examples' fixed ports are free, and nothing can be reached."""
    with Network() as network:
        yield network.host().prefix


@pytest.fixture(scope="session")
def downloaded_weights():
    import_model(load_config({"model": "resnet18", "roles": {"whole": {"nodes": 1}}}))
    download_folder(Repository.of("hf:HuggingFaceTB/SmolLM2-135M-Instruct"))
    converted("hf:google/vit-base-patch16-224")
    converted("hf:sentence-transformers/all-MiniLM-L6-v2")
