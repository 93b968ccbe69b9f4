"""Real object stores on 127.0.0.1, a proxy that breaks requests to them, and a forking server."""

from __future__ import annotations

import base64
import contextlib
import functools
import http.client
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

BUCKET = "bucket"
KEY, SECRET = "dummy-key-id", "dummy-secret-value"
AZURE_ACCOUNT, AZURE_KEY = "dummyaccount", base64.b64encode(SECRET.encode()).decode()

# Without these, the drivers would look for a cloud's metadata server or its control API.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_GCE_CHECK="true",
    no_proxy="127.0.0.1",
)


def s3_options(port: int) -> dict[str, Any]:
    return {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET}


def gcs_options(port: int) -> dict[str, Any]:
    return {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "dummy"}


def azure_options(port: int) -> dict[str, Any]:
    """With a connection string, adlfs looks for no other credentials."""
    account = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY}"
    return {"connection_string": f"{account};BlobEndpoint=http://127.0.0.1:{port}/{AZURE_ACCOUNT}"}


OPTIONS = {"s3": s3_options, "gs": gcs_options, "az": azure_options}


def preload_s3_driver() -> None:
    """Has all clients share the description of S3's API, which each would otherwise parse anew."""
    with contextlib.suppress(ImportError):
        import aiobotocore.session  # noqa: F401
        import botocore.session

        botocore.session.create_loader = functools.cache(botocore.session.create_loader)
        # Making a client sends nothing.
        botocore.session.Session().create_client(
            "s3",
            endpoint_url="http://127.0.0.1:1",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


@contextlib.contextmanager
def forking(folder: Path, setup: str) -> Iterator[Callable[..., Finished]]:
    """Gives a function that runs code in a child of fork_server.py, once that has run `setup`."""
    command = [sys.executable, str(Path(__file__).with_name("fork_server.py")), str(folder), setup]
    with subprocess.Popen(
        command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:

        def run(code: str, *arguments: object) -> Finished:
            assert server.stdout
            print(json.dumps([code, *map(str, arguments)]), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
            return Finished(status, *((folder / name).read_text() for name in ("1", "2")))

        yield run


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def _running(command: list[str], port: int, folder: Path) -> Iterator[None]:
    log = folder / f"{port}.log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, cwd=folder) as job:
        try:
            deadline = time.monotonic() + 120
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                if job.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            job.kill()


def find_seaweedfs() -> str | None:
    return shutil.which(os.environ.get("TFS_SEAWEEDFS", "weed"))


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """Yields the port of its S3 service, which has one bucket."""
    import s3fs

    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("s3", "master", "volume", "filer")
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [str(find_seaweedfs()), "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]
    command += ["-s3", "-s3.ip.bind=127.0.0.1", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=100"]
    command += ["-master.raftHashicorp", *(f"-{name}={port}" for name, port in ports.items())]
    with _running(command, ports["s3.port"], folder):
        store = s3fs.S3FileSystem(**s3_options(ports["s3.port"]))
        store.call_s3("create_bucket", Bucket=BUCKET)
        store.pipe_file(f"{BUCKET}/ready", b"yes")
        yield ports["s3.port"]


@contextlib.contextmanager
def gcs_emulator(folder: Path) -> Iterator[int]:
    (port,) = _free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1"]
    command += [f"--port={port}", f"--default-bucket={BUCKET}", "--in-memory"]
    with _running(command, port, folder):
        yield port


def find_azurite() -> str | None:
    return shutil.which(os.environ.get("TFS_AZURITE", "azurite-blob"))


@contextlib.contextmanager
def azurite(folder: Path) -> Iterator[int]:
    """Yields the port of its blob service, which has one container."""
    from azure.storage.blob import BlobServiceClient

    (port,) = _free_ports(1)
    command = ["env", f"AZURITE_ACCOUNTS={AZURE_ACCOUNT}:{AZURE_KEY}", str(find_azurite())]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    with _running(command, port, folder):
        address = azure_options(port)["connection_string"]
        with BlobServiceClient.from_connection_string(address) as client:
            client.create_container(BUCKET)
        yield port


@contextlib.contextmanager
def sftp_server(folder: Path) -> Iterator[int]:
    """Serves `folder` to the user KEY, whose password is SECRET."""
    (port,) = _free_ports(1)
    code = f"""
import asyncio, asyncssh
class Server(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True
    def validate_password(self, *login):
        return login == {(KEY, SECRET)!r}
async def serve():
    await asyncssh.listen(
        "127.0.0.1", {port}, server_factory=Server, gss_host=None,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot={os.fsencode(folder)!r}),
    )
    await asyncio.Event().wait()
asyncio.run(serve())
"""
    with _running([sys.executable, "-c", code], port, folder):
        yield port


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]  # Their names are in lower case.


class LocalServer(http.server.ThreadingHTTPServer):
    """Serves from a thread of its own, within a `with` block."""

    request_queue_size = 128

    def __init__(self, handler: type[http.server.BaseHTTPRequestHandler], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), handler)
        self.port = self.server_address[1]

    def server_bind(self) -> None:
        # HTTPServer's own would look the host's name up.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def handle_error(self, *_: object) -> None:
        """Clients are killed in the middle of their requests."""

    def __enter__(self) -> Any:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Proxy(LocalServer):
    """Passes HTTP requests on to a port. `fault` says what goes wrong with each:

    a status, or a status and S3's code for an error, with which the proxy answers itself;
    "drop", before the store sees the request;
    "lose", the store's answer; "cut", half of that answer's body; or None.

    `headers` says what to change in the store's answer.
    """

    def __init__(self, store: int, port: int = 0, delay: float = 0) -> None:
        super().__init__(_Handler, port)
        self.store, self.delay = store, delay
        self.headers: Callable[[Request], dict[str, str]] = lambda request: {}
        self.fault: Callable[[Request], Any] = lambda request: None
        self.log: list[tuple[Request, int]] = []  # Each with the size of its answer.


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def _answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _pass_on(self) -> None:
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        size = int(request.headers.get("content-length", 0))
        content = self.rfile.read(size)
        fault = self.server.fault(request) if len(content) == size else "drop"
        time.sleep(self.server.delay)
        self.close_connection = isinstance(fault, str)
        if isinstance(fault, int):
            self._answer(fault, [("Content-Length", "0")], b"")
            return
        if isinstance(fault, tuple):
            body = (
                f"<Error><Code>{fault[1]}</Code></Error>".encode()
                if self.command != "HEAD"
                else b""
            )
            self._answer(fault[0], [("Content-Length", str(len(body)))], body)
            return
        if fault == "drop":
            return
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.store)) as link:
            sent = {name: value for name, value in request.headers.items() if name != "expect"}
            link.request(self.command, self.path, content, sent)
            answer = link.getresponse()
            body = answer.read()
        self.server.log.append((request, len(body)))
        changed = self.server.headers(request)
        dropped = ("content-length", "transfer-encoding", "connection", *changed)
        headers = [pair for pair in answer.getheaders() if pair[0].lower() not in dropped]
        headers += changed.items()
        length = answer.getheader("Content-Length", "0") if self.command == "HEAD" else len(body)
        if fault != "lose":
            body = body[: len(body) // 2] if fault == "cut" else body
            self._answer(answer.status, [*headers, ("Content-Length", str(length))], body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _pass_on


@contextlib.contextmanager
def delayed(store: int, seconds: float, folder: Path) -> Iterator[int]:
    """Yields the port of a proxy that has a process of its own, and so takes no one's GIL."""
    (port,) = _free_ports(1)
    with _running([sys.executable, __file__, str(store), str(port), str(seconds)], port, folder):
        yield port


if __name__ == "__main__":
    Proxy(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])).serve_forever()
