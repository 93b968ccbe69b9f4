"""Hugging Face's Hub, through huggingface_hub. It is only for reading."""

from __future__ import annotations

from tf_serialize._fs.url_path import UrlPath


class HubPath(UrlPath):
    schemes = ("hf",)

    def check_writable(self) -> None:
        # Each file would be a commit of its own to the repository, and none could be conditional.
        raise ValueError(
            f"{self} cannot be an output, since hf:// is only for reading. Write to a local "
            "folder, and send that with `hf upload`"
        )

    def _http_status(self, error: Exception) -> int:
        return getattr(getattr(error, "response", None), "status_code", 0)

    def _fetch(self, offset: int, size: int) -> bytes:
        # The driver's `cat_file` reads megabytes ahead. Only opening needs the driver's lock.
        with self.reporting(), self.open("rb", reads_ahead=False) as file:
            file.seek(offset)
            return file.read(size)
