"""`Loader.to_keras` on each back end, of which a process can have only one."""

from pathlib import Path

import isolated
import pytest

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_fit_evaluate_predict_and_resume(backend, tmp_path):
    env = isolated.without_tensorflow(tmp_path) | {"KERAS_BACKEND": backend}
    if backend == "tensorflow":
        del env["PYTHONPATH"]
    isolated.run_python(Path(__file__).with_name("keras_checks.py"), env=env, cwd=tmp_path)
