"""The derived index: keeps up with a source's files, and gives each passage a vector.

The memories with the diary, a checkout's team memories and the history each have one. A subclass is
the source: it lists files by folder and parses them. While the paths that it watches for a folder keep
their stamps, a refresh reads neither the folder nor the index.
"""

import math
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from ovmem.model import Kind
from ovmem.store.background import Job, worker
from ovmem.store.database import BUSY_WAIT_S, BusyError
from ovmem.store.embedder import MAX_TOKENS, Embedder, Spread
from ovmem.store.indexing import (
    Budget,
    FileUpdate,
    OwnWrite,
    SourceFile,
    Stamp,
    Writer,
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
Stamps = dict[str, Stamp]  # By path.
Change = tuple[str, SourceFile | None]  # A path, and its file unless that is no longer the source's.

STEP_S = 0.1  # Of one transaction.
JOB_S = 1.0  # Of one turn on the worker.
REBUILD_S = 0.25  # What a search spends on an index that it found damaged, if there is a worker.
MANY_FILES, RELISTED_S = 500, 30.0  # Edits in place among so many files are looked for only so often.
UNUSED_S = 7 * 24 * 3600  # After which another version's index is deleted.
EMBEDDED_AT_ONCE = 16  # Entries.

# The diary has no vectors: it changes at every turn.
_EMBEDDED = f"SELECT id FROM partitions WHERE kind != '{Kind.DIARY}' AND size > 0"


@dataclass
class _Known:
    """What this process knows of the database. It holds only until the file is made anew."""

    generation: int
    # These three are by folder.
    stamps: dict[str, Stamps] = field(default_factory=dict)  # When it was last fully indexed.
    deferred: dict[str, Stamps] = field(default_factory=dict)  # What hurried callers left to the worker.
    relist_at: dict[str, float] = field(default_factory=dict)  # If it has many files.
    embedded_to: int = 0  # The entry up to which all have vectors.


class Index(ABC):
    max_tokens = MAX_TOKENS  # Of a passage, that the model reads.

    def __init__(self, database: IndexDatabase, embedder: Embedder | None) -> None:
        self.database = database
        self.embedder = embedder
        self.has_worker = False
        self._behind: set[str] = set()  # The folders whose last refresh ran out of time.
        self._own_writes: dict[str, OwnWrite] = {}
        self._last_known = _Known(database.generation)
        self._may_lack_vectors = True
        self._vectors: Vectors | None = None

    @abstractmethod
    def _folders(self) -> Iterable[str]: ...

    @abstractmethod
    def _files(self, folder: str) -> Iterable[SourceFile]:
        """They need not exist."""

    @abstractmethod
    def _embedded_texts(self, numbers: Sequence[int], *, latin_only: bool) -> dict[int, list[str]]:
        """By entry: what the model reads for each passage. An entry that has changed is left out."""

    def _watched(self, folder: str) -> Iterable[str]:
        """Paths of which one changes whenever a file of this folder is added, removed or written to."""
        return [file.path for file in self._files(folder)]

    @property
    def is_behind(self) -> bool:
        return bool(self._behind)

    def exists(self) -> bool:
        return self.database.path.exists()

    def start_background(self) -> None:
        """From now on, leave long jobs to the worker, so that no prompt waits for one."""
        self.has_worker = True
        self._submit(lambda: self.database.remove_other_versions(UNUSED_S))
        self.wake()

    def wake(self) -> None:
        """Have the worker, if there is one, look for changed files."""
        self._submit(self._keep_up)

    def refresh(
        self, folders: Sequence[str] | None = None, budget_s: float = math.inf, *, thorough: bool = False
    ) -> bool:
        """Index what changed in these folders, or in all, and leave the rest to the worker.

        ``thorough`` also finds files that were edited in place. False while nothing is stored.
        """
        budget = Budget(budget_s)
        if folders is None:
            indexed = [name for (name,) in self._rows("SELECT DISTINCT folder FROM files")]
            folders = list(dict.fromkeys([*self._folders(), *indexed, *self._behind]))
        known, stored = self._known, self.exists()
        for folder in folders:
            stamps = {path: stamp_of(path) for path in self._watched(folder)}
            is_due = thorough and time.monotonic() >= known.relist_at.get(folder, 0)
            if is_due or not stored or stamps != known.stamps.get(folder):
                settled = all(map(is_settled, stamps.values()))
                changes = self._changes(folder, budget.most_files)
                if changes is None or not self._sync(folder, changes, budget):
                    known.stamps.pop(folder, None)  # They do not show an edit in place that is left.
                    self._behind.add(folder)
                    continue
                known.deferred.pop(folder, None)
                if settled:
                    known.stamps[folder] = stamps
            self._behind.discard(folder)
        if known is not self._known:  # The database was found damaged or missing.
            return self.refresh(folders, budget_s)
        if self._behind:
            self.wake()
        if stored := stored or self.exists():
            self._wake_for_vectors()
        return stored

    def note_write(self, path: str, write: OwnWrite) -> None:
        """Take note of what this process did to a file, so that an append is indexed without the rest."""
        if (earlier := self._own_writes.get(path)) and earlier.stamp == write.appended_to:
            write = OwnWrite(earlier.appended_to, write.stamp)
        self._own_writes[path] = write

    def purge(self, changed: Iterable[tuple[str, SourceFile]] | None = None) -> None:
        """Leave nothing of removed text on disk. ``changed`` has each file with its folder, if known."""
        # Another version's index would keep the text. If that version still runs, it makes a new one.
        if self.database.remove_other_versions() and self.exists():
            self.database.write(lambda db: db.execute("UPDATE cache_state SET swept = 0"), math.inf)
        if not self.database.cache_path.exists():
            return
        if changed is None:
            self.refresh()
        for folder, file in changed or ():
            self.note_write(file.path, OwnWrite(None, stamp_of(file.path)))
            self._sync(folder, [(file.path, file)], Budget())
        if not self._is_swept():
            self.refresh(None, JOB_S if self.has_worker else math.inf)
            if not self._behind:  # Else the worker sweeps when it is done.
                self._sweep()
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
        known = self._known

        def find(db: sqlite3.Connection, model: str = self.embedder.name) -> list[int]:
            numbers = [number for (number,) in db.execute(query, (self._known.embedded_to, model))]
            (last,) = db.execute("SELECT coalesce(max(number), 0) FROM entries").fetchone()
            known.embedded_to = min(numbers, default=last + 1) - 1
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
        embedder = self.embedder if self.has_embeddable() else None
        if embedder and (embedder.model or embedder.supply.is_here()) and embedder.load():
            self.embed_few(0 if self.has_worker else most)

    def embed_few(self, most: int, wait_s: float = BUSY_WAIT_S) -> bool:
        """Embed up to ``most`` entries now, if the model is loaded. Whether all have vectors then."""
        if not self._loaded_vectors() or len(numbers := self.unembedded(most + 1)) > most:
            return False
        try:
            return not numbers or self._embed(numbers, map, wait_s) == len(numbers)
        except BusyError:
            return False

    @property
    def _known(self) -> _Known:
        if self._last_known.generation != self.database.generation:
            self._last_known = _Known(self.database.generation)
        return self._last_known

    def _ask(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """Answer from one consistent state. The job runs again if the index had to be made anew."""
        generation = self.database.generation
        answer = self.database.read(job)
        if self.database.generation != generation:
            self.refresh(None, REBUILD_S if self.has_worker else math.inf)
            answer = self.database.read(job)
        return answer

    def _problems(self, folders: Iterable[str]) -> list[str]:
        """What the last refresh found wrong with each file of these folders."""
        query = f"SELECT problem FROM files INDEXED BY faulty_files WHERE problem NOT NULL AND folder {AMONG}"
        return sorted(os.fsdecode(problem) for (problem,) in self._rows(query, as_json(folders)))

    def _changes(self, folder: str, most: int) -> list[Change] | None:
        """The files that differ from the index, small ones last. None if there are ``most`` or more."""
        rows = self._rows("SELECT path, stamp FROM files WHERE folder = ? LIMIT ?", folder, most)
        if len(rows) == most or len(listed := list(self._files(folder))) >= most:
            return None
        if len(listed) >= MANY_FILES:
            self._known.relist_at[folder] = time.monotonic() + RELISTED_S
        indexed = {os.fsdecode(path): stamp for path, stamp in rows}
        stamps = {file.path: stamp for file in listed if (stamp := stamp_of(file.path))}
        changed = [f for f in listed if f.path in stamps and repr(stamps[f.path]) != indexed.get(f.path)]
        changed.sort(key=lambda file: stamps[file.path][-2], reverse=True)
        return [*((file.path, file) for file in changed), *((path, None) for path in indexed.keys() - stamps)]

    def _sync(self, folder: str, changes: list[Change], budget: Budget) -> bool:
        """Bring the index in line with these files, the last one first. False if any is left."""
        deferred = self._known.deferred.setdefault(folder, {}) if budget.is_hurried else {}
        left = [(path, file) for path, file in changes if deferred.get(path, ()) != stamp_of(path)]
        skipped = len(left) < len(changes)
        update: FileUpdate | None = None

        def step(db: sqlite3.Connection) -> int:
            """Gives how many files are left."""
            nonlocal update
            writer, until, count = Writer(db), time.monotonic() + STEP_S, len(left)
            while count and (count == len(left) or not (budget.is_spent or time.monotonic() > until)):
                path, file = left[count - 1]
                if not (file and is_indexed(db, folder, path)):  # Another writer may have come first.
                    if not (update and update.path == path and update.is_current()):
                        update = FileUpdate(db, folder, path, file, self._own_writes.get(path))
                    if not update.step(writer, budget, until):
                        break
                self._own_writes.pop(path, None)
                count -= 1
            writer.finish()
            return count

        while left and not (budget.is_spent or (update and update.is_too_large)):
            unspent = budget.bytes
            with suppress(BusyError):
                del left[self.database.write(step, min(budget.wait_s, BUSY_WAIT_S)) :]
            if budget.bytes == unspent and not budget.wait_s:  # Another writer, or an editor, is at work.
                break
            if left:
                time.sleep(0.002)  # Lets another writer in.
        deferred.update((path, stamp_of(path)) for path, _ in left)
        self._may_lack_vectors = True  # Even with no change: another process may have indexed it.
        return not (left or skipped)

    def _keep_up(self) -> None:
        is_complete = self.refresh(None, JOB_S) and not self._behind
        if is_complete and not self._is_swept() and not self.database.other_versions():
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

        self.database.write(sweep, math.inf)

    def _wake_for_vectors(self) -> None:
        if self._may_lack_vectors and self.embedder and self.embedder.is_available():
            self._submit(self._embed_gently)

    def _embed_gently(self) -> None:
        """The worker's job. It leaves the work to a command or another version that is at it already."""
        self._may_lack_vectors = False  # First, so that a change during this job is not missed.
        if not (self.embedder and self.has_embeddable()):
            return
        numbers = self.unembedded() if self.embedder.load() else []
        if self.embedder.model and not numbers:
            return
        self._may_lack_vectors = True
        deadline, done = time.monotonic() + JOB_S, 0
        with self._turn_to_embed(0) as ours:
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
        self.database.write(vectors.make(texts, self.max_tokens, spread), wait_s)
        return len(texts)

    def _loaded_vectors(self) -> "Vectors | None":
        if not self._vectors and self.embedder and self.embedder.model:
            from ovmem.store.vectors import Vectors  # Only now is numpy sure to be there.

            self._vectors = Vectors(self.database, self.embedder, self.embedder.model)
        return self._vectors

    def _turn_to_embed(self, wait_s: float) -> AbstractContextManager[bool]:
        return locks.held(self.database.path.with_name(".embedding.lock"), wait_s)

    def _submit(self, job: Job) -> None:
        if self.has_worker:
            worker.submit(job)

    def _rows(self, query: str, *values: object) -> list[Any]:
        """No rows while there is no index, which a question is no reason to create."""
        return self.database.read(lambda db: db.execute(query, values).fetchall()) if self.exists() else []
