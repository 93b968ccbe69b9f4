"""The command line. `main` is the entry point of `tf-serialize`."""

from __future__ import annotations

import contextvars
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from tf_serialize._base.text import on_command_line
from tf_serialize._cli.arguments import parse
from tf_serialize._cli.terminal import complain, complain_of


def _run(argv: Sequence[str]) -> int:
    arguments = parse(argv)
    on_command_line.set(True)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            status: int = importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as head, has seen enough. Python would fail again as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except Exception as error:
        complain_of(error)
        return 1


def main(argv: Sequence[str] | None = None) -> int:
    return contextvars.copy_context().run(_run, sys.argv[1:] if argv is None else argv)
