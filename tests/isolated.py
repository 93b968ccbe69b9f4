"""Runs programs that start servers, or that must do without TensorFlow."""

import os
import subprocess
import sys

# Starts the code in its first argument twice, in the folder in its second. With all four of a
# process's settings given, JAX does not look for a cluster.
TWO_JAX_PROCESSES = """
import os, subprocess, sys
settings = {
    "KERAS_BACKEND": "jax",
    "KERAS_HOME": sys.argv[2],
    "KERAS_DISTRIBUTION_JOB_ADDRESSES": "127.0.0.1:5051",
    "KERAS_DISTRIBUTION_NUM_PROCESSES": "2",
    "JAX_PLATFORMS": "cpu",
    "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:5051",
    "JAX_LOCAL_DEVICE_IDS": "0",
}
workers = [
    subprocess.Popen(
        [sys.executable, "-c", sys.argv[1]],
        cwd=sys.argv[2],
        env=os.environ | settings | {"KERAS_DISTRIBUTION_PROCESS_ID": rank},
    )
    for rank in "01"
]
sys.exit(any([worker.wait() for worker in workers]))
"""


def without_tensorflow(folder):
    """Returns environment variables, which carry the ban to a process's own workers too."""
    ban = folder / "ban"
    ban.mkdir()
    (ban / "tensorflow.py").write_text("raise ImportError('TensorFlow is banned in this test')")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ban), os.environ.get("PYTHONPATH")])),
        "CUDA_VISIBLE_DEVICES": "",
        "ENABLE_ORBAX_PROMETHEUS_TELEMETRY": "false",
        "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
        "GLOO_SOCKET_IFNAME": "lo",
        "JAX_PLATFORMS": "cpu",
        "KERAS_HOME": str(folder),
        "OMP_NUM_THREADS": "1",
    }


def run_python(*arguments, env=None, cwd=None):
    # The servers of TensorFlow and JAX cannot all be told to bind to one address, so they get a
    # network of their own, which has nothing but the loopback device.
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    result = subprocess.run(
        [*isolated, *shell, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | (env or {}),
        cwd=cwd,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run(code, *arguments, **options):
    return run_python("-c", code, *arguments, **options)
