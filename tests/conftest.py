import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import servers
from hypothesis import HealthCheck, settings

from tf_serialize._cli import main
from tf_serialize._format import pending

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TFS_TEST_EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# The tests' killed writers never come back to tidy up.
pending.PATIENCE_SECONDS = 0


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector the objects of the imported libraries, which all stay."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def public_data():
    """The folder of files that other projects wrote. docs/development.md lists them."""
    if "TFS_TEST_DATA" not in os.environ:
        pytest.skip("TFS_TEST_DATA is not set")
    return Path(os.environ["TFS_TEST_DATA"])


@pytest.fixture(scope="session")
def fork(tmp_path_factory):
    """Runs Python code, with arguments, in a real process that need not import TensorFlow anew."""
    with servers.forking(tmp_path_factory.mktemp("fork"), "import tensorflow") as run:
        yield run


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Returns its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def no_garbage_collection():
    """For a test that fills the stack, where the finalizers of other tests' objects cannot run."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if not servers.find_seaweedfs():
        pytest.skip("SeaweedFS is not installed")
    servers.preload_s3_driver()
    with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="session")
def gs_port(tmp_path_factory):
    with servers.gcs_emulator(tmp_path_factory.mktemp("gcs")) as port:
        yield port


@pytest.fixture(scope="session")
def az_port(tmp_path_factory):
    if not servers.find_azurite():
        pytest.skip("Azurite is not installed")
    with servers.azurite(tmp_path_factory.mktemp("azure")) as port:
        yield port
