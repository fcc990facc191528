"""The derived index: keeps up with a source's files, and gives each passage a vector.

The memories with the diary, a checkout's team memories and the history each have one. A subclass is
the source: it lists files by folder and parses them. A folder whose stamp is as it was is not listed.
"""

import math
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ovmem.model import Kind
from ovmem.store.background import Job, worker
from ovmem.store.database import BUSY_WAIT_S, BusyError
from ovmem.store.embedder import MAX_TOKENS, Embedder, Spread
from ovmem.store.indexing import (
    OwnWrite,
    Snapshot,
    SourceFile,
    Stamp,
    Writer,
    digest,
    is_indexed,
    is_settled,
    stamp_of,
)
from ovmem.store.reader import AMONG, as_json
from ovmem.store.schema import IndexDatabase
from ovmem.system import locks

if TYPE_CHECKING:
    from ovmem.store.vectors import Vectors

T = TypeVar("T")
Progress = Callable[[int, int], None]  # Takes how many entries have been embedded, and of how many.
Change = tuple[str, SourceFile | None]  # A path, and its file unless that is no longer the source's.

STEP_S = 0.1  # Of one transaction.
JOB_S = 1.0  # Of one turn on the worker. A caller with a smaller budget is in a hurry,
FILES_PER_S, BYTES_PER_S = 25_000, 1_000_000  # and starts no listing or page that would overrun it.
REBUILD_S = 0.25  # What a search spends on an index that it found damaged, if there is a worker.
SAVE_S = 0.02  # How long a file must stay as it is before many of its entries are dropped.
MANY_FILES, RELISTED_S = 500, 30.0  # Edits in place among so many files are looked for only so often.
UNUSED_S = 7 * 24 * 3600  # After which another version's index is deleted.
EMBEDDED_AT_ONCE = 16  # Entries.

# The diary has no vectors: it changes at every turn.
_EMBEDDED = f"SELECT id FROM partitions WHERE kind != '{Kind.DIARY}' AND size > 0"
_LAST_NUMBER = "SELECT coalesce(max(number), 0) FROM entries"


class Index(ABC):
    max_tokens = MAX_TOKENS  # Of a passage, that the model reads.

    def __init__(self, database: IndexDatabase, embedder: Embedder | None) -> None:
        self.database = database
        self.embedder = embedder
        self.has_worker = False
        self._behind: set[str] = set()  # The folders whose last refresh ran out of time.
        self._deferred: dict[str, Stamp] = {}  # The files that a caller in a hurry has left to the worker.
        self._own_writes: dict[str, OwnWrite] = {}
        self._checked_all_files = False
        self._relist_at: dict[str, float] = {}  # By folder, for those with many files.
        self._embedded_to = 0, 0  # A database generation, and the entry up to which all have vectors.
        self._vectors: Vectors | None = None

    @abstractmethod
    def _folders(self) -> Iterable[str]: ...

    @abstractmethod
    def _files(self, folder: str) -> Iterable[SourceFile]:
        """They need not exist."""

    @abstractmethod
    def _embedded_texts(self, numbers: Sequence[int], *, latin_only: bool) -> dict[int, list[str]]:
        """By entry: what the model reads for each passage. An entry that has changed is left out."""

    def _stamps(self, folder: str) -> list[Stamp]:
        """Stamps of which one changes whenever a file is added or written to, if there are such."""
        return []

    @property
    def is_behind(self) -> bool:
        return bool(self._behind)

    def exists(self) -> bool:
        return self.database.path.exists()

    def start_background(self) -> None:
        """From now on, leave long jobs to the worker, so that no prompt waits for one."""
        self.has_worker = True
        self.wake()

    def wake(self) -> None:
        """Have the worker, if there is one, look for changed files."""
        self._submit(self._keep_up)

    def refresh(
        self, folders: Iterable[str] | None = None, budget_s: float = math.inf, *, thorough: bool = False
    ) -> bool:
        """Index what changed in these folders, or in all, and leave the rest to the worker.

        ``thorough`` also finds files that were edited in place. False while nothing is stored.
        """
        self._refresh(folders, budget_s, thorough, SAVE_S)
        if self._behind:
            self.wake()
        if stored := self.exists():
            self._wake_for_vectors()
        return stored

    def note_write(self, path: str, write: OwnWrite) -> None:
        """Take note of what this process did to a file, so that an append is indexed without the rest."""
        if (earlier := self._own_writes.get(path)) and earlier.stamp == write.appended_to:
            write = OwnWrite(earlier.appended_to, write.stamp)
        self._own_writes[path] = write

    def purge(self, changes: Iterable[tuple[str, Change]] | None = None) -> None:
        """Leave nothing of removed text on disk. ``changes`` names the files by folder, if they are known."""
        # Nothing may be keeping those up to date. A version that is still running makes its own anew.
        if self.database.remove_other_versions() and self.exists():
            self._write(lambda db: db.execute("UPDATE cache_state SET swept = 0"))
        if not self.database.cache_path.exists():
            return
        if changes is None:
            self._refresh(None, math.inf, thorough=False, settle_s=0)
        for folder, change in changes or ():
            self._sync(folder, [change], math.inf, settle_s=0)
        if not self._is_swept():
            self._refresh(None, JOB_S if self.has_worker else math.inf, thorough=False, settle_s=0)
            self.wake() if self._behind else self._sweep()
        self.database.drop_log()

    def has_embeddable(self) -> bool:
        return self.exists() and self.database.read(lambda db: bool(db.execute(_EMBEDDED).fetchall()))

    def unembedded(self, limit: int = -1) -> list[int]:
        """The numbers of the entries that lack vectors: all of them, newest first, or any ``limit``."""
        if not (self.embedder and self.exists()):
            return []
        query = (
            f"SELECT number FROM entries WHERE number > ? AND +partition IN ({_EMBEDDED})"
            " AND NOT EXISTS (SELECT 1 FROM signs WHERE entry = number AND model = ?)"
            + (" ORDER BY at DESC" if limit < 0 else f" LIMIT {limit}")
        )
        generation = self.database.generation  # Taken first: the index may be made anew during the read.

        def find(db: sqlite3.Connection, model: str = self.embedder.name) -> list[int]:
            numbers = [number for (number,) in db.execute(query, (self._last_embedded(), model))]
            (last,) = db.execute(_LAST_NUMBER).fetchone()
            self._embedded_to = generation, min(numbers, default=last + 1) - 1
            return numbers

        return self.database.read(find)

    def embed_all(self, progress: Progress | None = None) -> None:
        """Wait for the runtime, the model and every vector, on all processor cores."""
        if self.embedder and self.has_embeddable():
            from concurrent.futures import ThreadPoolExecutor  # Only a command needs it.

            self.embedder.require()
            with self._turn_to_embed(math.inf), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
                numbers = self.unembedded()
                for start in range(0, len(numbers), EMBEDDED_AT_ONCE):
                    self._embed(numbers[start : start + EMBEDDED_AT_ONCE], pool.map)
                    if progress:
                        progress(min(start + EMBEDDED_AT_ONCE, len(numbers)), len(numbers))

    def load_model(self, most: int) -> None:
        """For a command: load the model if it is on this computer, and embed up to ``most`` entries."""
        embedder = self.embedder
        if (
            embedder
            and self.has_embeddable()
            and (embedder.model or embedder.supply.is_here())
            and embedder.load()
        ):
            self.embed_few(0 if self.has_worker else most)

    def embed_few(self, most: int, wait_s: float = BUSY_WAIT_S) -> bool:
        """Embed up to ``most`` entries now, if the model is loaded. Whether all have vectors then."""
        if not self._loaded_vectors() or len(numbers := self.unembedded(most + 1)) > most:
            return False
        try:
            return not numbers or self._embed(numbers, map, wait_s) == len(numbers)
        except BusyError:
            return False

    def _ask(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """Answer from one consistent state. The job runs again if the index had to be made anew."""
        generation = self.database.generation
        answer = self.database.read(job)
        if generation and self.database.generation != generation:
            self.refresh(None, REBUILD_S if self.has_worker else math.inf)
            answer = self.database.read(job)
        return answer

    def _problems(self, folders: Iterable[str]) -> list[str]:
        """What the last refresh found wrong with each file of these folders."""
        query = f"SELECT problem FROM files INDEXED BY faulty_files WHERE problem NOT NULL AND folder {AMONG}"
        return sorted(os.fsdecode(problem) for (problem,) in self._rows(query, as_json(folders)))

    def _refresh(
        self, folders: Iterable[str] | None, budget_s: float, thorough: bool, settle_s: float
    ) -> None:
        deadline = time.monotonic() + budget_s
        stamps = dict(self._rows("SELECT name, stamp FROM folders"))
        generation = self.database.generation
        if (names := folders and list(folders)) is None:
            known = [name for (name,) in self._rows("SELECT DISTINCT folder FROM files")]
            names = list(dict.fromkeys([*self._folders(), *known, *self._behind]))
        for folder in names:
            own = self._stamps(folder)
            changed, settled = stamps.get(folder) != folder_stamp(own), own and all(map(is_settled, own))
            if changed or (thorough and time.monotonic() >= self._relist_at.get(folder, 0)):
                changes = self._changes(folder, budget_s)
                if changes is None or not self._sync(folder, changes, deadline, settle_s, budget_s):
                    self._behind.add(folder)
                    continue
                if changed and settled and self.exists():
                    with suppress(BusyError):
                        self.database.write(partial(_note_folder, folder, own), min(budget_s, BUSY_WAIT_S))
            self._behind.discard(folder)
        if generation and self.database.generation != generation:  # It was found damaged, and is new.
            self._deferred.clear()
            self._refresh(names, deadline - time.monotonic(), True, settle_s)

    def _changes(self, folder: str, budget_s: float) -> list[Change] | None:
        """The files that differ from the index, small ones last. None if there are too many to look at."""
        most = int(max(budget_s, 0) * FILES_PER_S) + 100 if budget_s < JOB_S else 1 << 62
        rows = self._rows("SELECT path, stamp FROM files WHERE folder = ? LIMIT ?", folder, most)
        if len(rows) == most or len(listed := list(self._files(folder))) >= most:
            return None
        if len(listed) >= MANY_FILES:
            self._relist_at[folder] = time.monotonic() + RELISTED_S
        known = {os.fsdecode(path): stamp for path, stamp in rows}
        stamps = {file.path: stamp for file in listed if (stamp := stamp_of(file.path))}
        changed = [f for f in listed if f.path in stamps and repr(stamps[f.path]) != known.get(f.path)]
        changed.sort(key=lambda file: stamps[file.path][-2], reverse=True)
        return [*((file.path, file) for file in changed), *((path, None) for path in known.keys() - stamps)]

    def _sync(
        self, folder: str, changes: list[Change], deadline: float, settle_s: float, budget_s: float = math.inf
    ) -> bool:
        """Bring the index in line with these files, the last one first. False if any is left."""
        hurried = budget_s < JOB_S
        snapshot: Snapshot | None = None
        left = [each for each in changes if not (hurried and self._is_deferred(each[0]))]
        most_bytes = budget_s * BYTES_PER_S if hurried else math.inf
        skipped = len(left) < len(changes)

        def step(db: sqlite3.Connection) -> int:
            """Gives how many files are left."""
            nonlocal snapshot
            writer, until, count = Writer(db), min(deadline, time.monotonic() + STEP_S), len(left)
            while count and (count == len(left) or time.monotonic() < until):
                path, file = left[count - 1]
                if not (file and is_indexed(db, folder, path)):  # Another writer may have come first.
                    if not (snapshot and snapshot.path == path and snapshot.is_current()):
                        snapshot = Snapshot(db, folder, path, file, self._own_writes.get(path))
                    if not snapshot.step(writer, until, most_bytes, settle_s):
                        break
                self._deferred.pop(path, None)
                self._own_writes.pop(path, None)
                count -= 1
            writer.finish()
            return count

        while (
            left and not (snapshot and snapshot.is_too_large) and (rest_s := deadline - time.monotonic()) > 0
        ):
            with suppress(BusyError):
                del left[self.database.write(step, min(rest_s, BUSY_WAIT_S)) :]
            if left:
                time.sleep(0.002)  # Lets another writer in.
        if hurried:
            self._deferred.update((path, stamp_of(path)) for path, _ in left)
        return not (left or skipped)

    def _is_deferred(self, path: str) -> bool:
        return path in self._deferred and self._deferred[path] == stamp_of(path)

    def _keep_up(self) -> None:
        stored = self.refresh(None, JOB_S, thorough=not self._checked_all_files)
        if not self._behind:
            if not self._checked_all_files:
                self.database.remove_other_versions(UNUSED_S)
            self._checked_all_files = True
            if stored and not self._is_swept() and not self.database.other_versions():
                self._sweep()
                self.database.drop_log()

    def _is_swept(self) -> bool:
        return self._rows("SELECT swept FROM cache_state") == [(1,)]

    def _sweep(self) -> None:
        """Delete the vectors of earlier indexes that this one, which must be complete, does not need."""

        def sweep(db: sqlite3.Connection) -> None:
            db.execute(
                "DELETE FROM vectors WHERE NOT EXISTS (SELECT 1 FROM passages WHERE hash = vectors.hash)"
            )
            db.execute("UPDATE cache_state SET swept = 1")

        self._write(sweep)

    def _wake_for_vectors(self) -> None:
        if self.has_worker and self.embedder and self.embedder.is_available():
            [(last,)] = self._rows(f"{_LAST_NUMBER} WHERE EXISTS ({_EMBEDDED})") or [(0,)]
            if last > (self._last_embedded() if self.embedder.model else 0):
                self._submit(self._embed_gently)

    def _embed_gently(self) -> None:
        """The worker's job. It leaves the work to a command or another version that is at it already."""
        if not (self.embedder and self.embedder.load() and (numbers := self.unembedded())):
            return
        with self._turn_to_embed(0) as ours:
            deadline, done = time.monotonic() + JOB_S, 0
            while ours and numbers and time.monotonic() < deadline:
                done += self._embed(numbers[:EMBEDDED_AT_ONCE], self.embedder.map_gently)
                del numbers[:EMBEDDED_AT_ONCE]
        if done:
            self._submit(self._embed_gently)

    def _embed(self, numbers: list[int], spread: Spread, wait_s: float = math.inf) -> int:
        """Give these entries their vectors, from the cache or the model. Gives how many could be read."""
        vectors = self._loaded_vectors()
        assert vectors
        texts = self._embedded_texts(numbers, latin_only=not vectors.model.reads_chinese)
        save = vectors.make(texts, self.max_tokens, spread)
        self._write(save) if wait_s == math.inf else self.database.write(save, wait_s)
        return len(texts)

    def _loaded_vectors(self) -> "Vectors | None":
        if not self._vectors and self.embedder and self.embedder.model:
            from ovmem.store.vectors import Vectors  # Only now is numpy sure to be there.

            self._vectors = Vectors(self.database, self.embedder, self.embedder.model)
        return self._vectors

    def _last_embedded(self) -> int:
        generation, number = self._embedded_to
        return number if generation == self.database.generation else 0

    def _turn_to_embed(self, wait_s: float) -> AbstractContextManager[bool]:
        return locks.held(self.database.path.with_name(".embedding.lock"), wait_s)

    def _submit(self, job: Job) -> None:
        if self.has_worker:
            worker.submit(job)

    def _rows(self, query: str, *values: object) -> list[Any]:
        """No rows while there is no index, which a question is no reason to create."""
        return self.database.read(lambda db: db.execute(query, values).fetchall()) if self.exists() else []

    def _write(self, job: Callable[[sqlite3.Connection], object]) -> None:
        while True:
            with suppress(BusyError):
                self.database.write(job)
                return


def folder_stamp(stamps: Sequence[object]) -> int:
    return digest(repr(stamps).encode())


def _note_folder(name: str, stamps: list[Stamp], db: sqlite3.Connection) -> None:
    db.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (name, folder_stamp(stamps)))
