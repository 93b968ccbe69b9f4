"""The part of Hugging Face's HTTP API that its file system reads from, for one dataset."""

from __future__ import annotations

import hashlib
import http.server
import json
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

import servers

REPO, TOKEN = "someone/things", "hf_dummy_token"
_PAGE = 3


class Hub(servers.LocalServer):
    """`revisions` has the files of each branch, by their paths. The dataset is private."""

    def __init__(self) -> None:
        super().__init__(_Handler)
        self.revisions: dict[str, dict[str, bytes]] = {"main": {}}
        self.options = {"endpoint": f"http://127.0.0.1:{self.port}", "token": TOKEN}
        self.bytes_served = 0


def _tree(files: dict[str, bytes], folder: str, recursive: bool) -> list[dict]:
    prefix, found = f"{folder}/".lstrip("/"), {}
    for path, content in sorted(files.items()):
        if path.startswith(prefix):
            names = path.removeprefix(prefix).split("/")
            for depth in range(1, len(names) + 1 if recursive else 2):
                entry = {"type": "directory", "oid": "0" * 40, "size": 0}
                if depth == len(names):
                    oid = hashlib.sha1(content).hexdigest()
                    entry = {"type": "file", "oid": oid, "size": len(content)}
                own = prefix + "/".join(names[:depth])
                found[own] = entry | {"path": own}
    return list(found.values())


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Hub

    def _answer(self, status: int, body: object, headers: dict[str, str]) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _refuse(self, status: int, code: str) -> None:
        self._answer(status, {"error": code}, {"X-Error-Code": code})

    def _list(self, entries: list[dict]) -> None:
        url = urlsplit(self.path)
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        query = re.sub(r"&cursor=\d+", "", url.query)
        onward = f"{self.server.options['endpoint']}{url.path}?{query}&cursor={start + _PAGE}"
        links = {"Link": f'<{onward}>; rel="next"'} if start + _PAGE < len(entries) else {}
        self._answer(200, entries[start : start + _PAGE], links)

    def _download(self, content: bytes) -> None:
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if span:
            content = content[int(span[1]) : int(span[2] or len(content)) + 1]
        self.server.bytes_served += len(content)
        self._answer(206 if span else 200, content, {})

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        route = re.fullmatch(
            rf"(?:/api)?/datasets/{quote(REPO)}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?",
            url.path,
        )
        if not route or self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._refuse(401, "RepoNotFound")
        verb, path = route[1], unquote(route[3] or "")
        files = self.server.revisions.get(unquote(route[2] or "main"))
        if files is None:
            return self._refuse(404, "RevisionNotFound")
        if verb == "resolve" and path in files:
            return self._download(files[path])
        if verb == "tree" and (
            entries := _tree(files, path, "recursive=true" in url.query.lower())
        ):
            return self._list(entries)
        if verb in ("resolve", "tree"):
            return self._refuse(404, "EntryNotFound")
        return self._answer(200, {"id": REPO, "private": True}, {})
