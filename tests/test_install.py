"""What a plain install can do, and the version that it has."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tf_serialize._cli import main

TESTS = Path(__file__).parent
WITHOUT_EXTRAS = """
import runpy, sys

class Hide:
    def find_spec(self, name, *_):
        if name in sys.argv[2:]:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Hide())
runpy.run_path(sys.argv[1], run_name="__main__")
"""
HIDDEN = "tensorflow tensorflow_datasets keras torch jax pyspark pandas pytz scipy PIL soundfile"


def test_the_package_works_without_its_extras(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, TESTS / "plain_install.py", *HIDDEN.split()]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_the_command_prints_the_projects_version(capsys):
    project = (TESTS.parent / "pyproject.toml").read_text()
    (version,) = re.findall(r'^version = "(.+)"$', project, re.MULTILINE)
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"tf-serialize {version}\n"
