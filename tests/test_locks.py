"""The locks that processes and threads share."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from ovmem.errors import StoreError
from ovmem.system import locks
from tests.harness.locks import is_free


def test_a_lock_keeps_out_other_threads_until_it_ends(tmp_path):
    path = tmp_path / "new/lock"

    with locks.held(path), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_free, path).result()

    assert is_free(path) and path.stat().st_mode & 0o777 == 0o600


def test_a_writer_waits_for_a_lock_as_earlier_versions_take_it_and_then_says_so(tmp_path):
    with FileLock(lock := tmp_path / "lock"), pytest.raises(StoreError, match="notes was not changed"):
        locks.writing("notes", lock, 0.02).__enter__()


def test_a_lock_that_is_a_link_creates_nothing_where_it_leads(tmp_path):
    (lock := tmp_path / "lock").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(StoreError, match="notes cannot be written"):
        locks.writing("notes", lock).__enter__()

    assert not (tmp_path / "elsewhere").exists()
