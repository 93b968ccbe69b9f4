"""Reads CSV and TSV files. These modules need duckdb and pyarrow.

A file is cut into pieces of whole rows, and each piece is split into cells of text. DuckDB defines
what those are, and what they mean. pyarrow does the work wherever it is sure to give the same.

DuckDB's own detection is turned off because it guesses without saying so: it takes a line that
starts with # for a comment, skips the lines above a change in width, and picks a date format.
"""

from tf_serialize._base.text import on_command_line


def flag(name: str, value: str) -> str:
    """Spells an option and its value for a message."""
    return f"--csv {name}={value}"


def settle(problem: str, *flags: str) -> ValueError:
    """Returns the error for a problem that any one of `flags` would solve."""
    in_python = "" if on_command_line.get() else " (csv_options in Python)"
    return ValueError(f"{problem}. Settle it with {' or '.join(flags)}{in_python}")


def not_utf8(problem: str) -> ValueError:
    flags = settle(problem, *(flag("encoding", name) for name in ("cp1252", "latin-1", "utf-16")))
    return ValueError(f"{flags}, or save it as UTF-8")
