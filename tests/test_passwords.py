"""A password in a URL belongs to the call that was given it."""

import pickle

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tf_serialize as tfs


class Guarded(MemoryFileSystem):
    """Each host's password is its user's name, with `-secret` after it."""

    protocol = "guarded"
    store, pseudo_dirs = {}, [""]

    def __init__(self, user, password=None, **options):
        if password != f"{user}-secret":
            raise PermissionError("wrong password")
        super().__init__(**options)

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"user": url.removeprefix("guarded://").partition("@")[0]}

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("guarded://"))


def test_a_pickle_has_only_its_own_passwords(tmp_path):
    fsspec.register_implementation("guarded", Guarded, clobber=True)
    urls = [f"guarded://{user}:{user}-secret@host/out" for user in ("ann", "bob")]
    for number, path in enumerate([*urls, "memory://open/out", tmp_path]):
        tfs.write({"n": [number]}, path, overwrite=True)
    for path in (tmp_path, "memory://open/out"):
        assert b"-secret" not in pickle.dumps(tfs.Reader(path))
    assert b"bob-secret" not in pickle.dumps(tfs.Reader(urls[0]))
    assert pickle.loads(pickle.dumps(tfs.Reader(urls)))[:]["n"].tolist() == [0, 1]
    assert [int(row["n"]) for row in tfs.Reader(urls).dataset()] == [0, 1]
    with pytest.raises(PermissionError):
        tfs.Reader("guarded://ann@host/out")
