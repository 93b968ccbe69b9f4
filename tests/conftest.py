import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TFS_TEST_EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of files that other projects wrote. docs/development.md lists them."""
    if "TFS_TEST_DATA" not in os.environ:
        pytest.skip("TFS_TEST_DATA is not set")
    return Path(os.environ["TFS_TEST_DATA"])
