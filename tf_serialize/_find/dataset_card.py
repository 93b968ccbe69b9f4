"""What the YAML at the top of a Hugging Face README says of the files beside it."""

from __future__ import annotations

import re

from tf_serialize._fs.paths import FilePath

NAME = "README.md"
_MAX_BYTES = 4 << 20
_YAML = re.compile(r"\s*---\s*\n(.*?)(\n---|\Z)", re.DOTALL)
# The value of a key at the top ends where the next such key starts.
_CONFIGS = re.compile(r"^configs *:(.*?)(?=^\w|\Z)", re.DOTALL | re.MULTILINE)


def _values(key: str, text: str) -> list[str]:
    values = re.findall(rf"""^[^#\n]*?\b{key}["']? *:([^\n,}}#]+)""", text, re.MULTILINE)
    return list(dict.fromkeys(value.strip(" \r\"'") for value in values))


def listed_splits(folder: FilePath) -> list[str]:
    """Returns the splits that the card lists. It refuses a card with several configs."""
    text = (folder / NAME).read_range(0, _MAX_BYTES).decode("utf-8-sig", "replace")
    yaml = _YAML.match(text)
    configs = _CONFIGS.search(yaml[1]) if yaml else None
    if not configs:
        return []
    # With each { on a line of its own, no line has a key twice.
    lines = configs[1].replace("{", "\n")
    if len(names := _values("config_name", lines)) > 1:
        listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        raise ValueError(
            f"{folder / NAME} lists the configs {listed}, which are never mixed unasked. Pass the "
            "folder of one, a pattern for its files, or what datasets.load_dataset returns for it"
        )
    return _values("split", lines)
