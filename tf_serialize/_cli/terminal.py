"""Prints users' text so that it stays text."""

from __future__ import annotations

import sys


def printable(text: str) -> str:
    """Escapes what a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def complain(message: str) -> None:
    """Prints one line on stderr."""
    print("tf-serialize:", printable(message.replace("\n", " ").strip()), file=sys.stderr)
