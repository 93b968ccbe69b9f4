"""Prints users' text so that it stays text."""

from __future__ import annotations

import re
import sys

# Matches the messages that say a file of records is damaged or missing.
_DAMAGE = re.compile(
    r" is damaged: (record \d|it has [\d,]+ records)| is cut short: it has no bytes"
    r"| is missing, but .* lists it| is missing.*To read the others"
)


def printable(text: str) -> str:
    """Escapes what a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def complain(message: str) -> None:
    """Prints one line on stderr."""
    print("tf-serialize:", printable(message.replace("\n", " ").strip()), file=sys.stderr)


def complain_of(error: Exception) -> None:
    """Prints an error. For damage, it adds the way out."""
    message = str(error) or type(error).__name__
    if _DAMAGE.search(message):
        message += ". `tf-serialize convert --skip-damaged` copies the records that are sound"
    complain(message)
