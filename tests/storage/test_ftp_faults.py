"""A file that an FTP server fails to send is not taken for an absent one."""

import ftplib
import threading

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

from bigmix.data.missing.chunk_listing import absent_chunks_of
from bigmix.storage.location import Location


@pytest.fixture
def read_after(monkeypatch, tmp_path):
    """Read an array whose chunk first meets some errors, wrapped as fsspec's FTP wraps them."""
    url = f"memory://{tmp_path.name}/in.zarr"
    zarr.create_array(url, data=np.array([1, 2]))
    cat_file = MemoryFileSystem.cat_file

    def read(errors):
        def failing(self, path, *args, **kwargs):
            if path.endswith("c/0") and errors:
                raise FileNotFoundError(path) from errors.pop()
            return cat_file(self, path, *args, **kwargs)

        monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
        return zarr.open_array(Location(url).zarr_store(read_only=True), mode="r")[:].tolist()

    return read


def test_a_passing_fault_is_retried(read_after):
    assert read_after([ftplib.error_temp("425 No data connection")]) == [1, 2]


def test_a_refusal_is_raised(read_after):
    with pytest.raises(OSError, match="530"):
        read_after([ftplib.error_perm("530 Not logged in")])


def test_an_absent_chunk_is_still_absent(read_after):
    assert read_after([ftplib.error_perm("550 No such file")]) == [0, 0]


@pytest.fixture
def replies():
    """What the server says to its next requests for files, in place of sending them."""
    return []


@pytest.fixture
def url(tmp_path, replies):
    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

        def ftp_RETR(self, file):
            return self.respond(replies.pop()) if replies else super().ftp_RETR(file)

    Handler.authorizer.add_anonymous(str(tmp_path))
    server = FTPServer(("127.0.0.1", 0), Handler)
    done = threading.Event()

    def serve():
        while not done.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    yield f"ftp://127.0.0.1:{server.socket.getsockname()[1]}"
    done.set()
    thread.join()


def test_a_document_is_absent_only_if_the_server_says_so(tmp_path, url, replies):
    (tmp_path / "root.json").write_text('{"a": 1}')
    assert Location(f"{url}/other.json").read_json() is None
    replies.append("451 Busy")
    assert Location(f"{url}/root.json").read_json() == {"a": 1}
    replies.append("530 Not logged in")
    with pytest.raises(OSError, match="530"):
        Location(f"{url}/root.json").read_json()


def test_the_chunks_that_shards_lack_are_found(tmp_path, url, replies):
    zarr.create_array(tmp_path / "in.zarr", data=np.array([1, 0, 0, 2]), chunks=(1,), shards=(2,))
    metadata = zarr.open_array(tmp_path / "in.zarr").metadata
    store = zarr.storage.FsspecStore.from_url(f"{url}/in.zarr", read_only=True)
    array = zarr.Array(zarr.AsyncArray(metadata, zarr.storage.StorePath(store)))
    replies.append("451 Busy")
    assert absent_chunks_of(array).tolist() == [False, True, True, False]
