"""Finds the exchanges behind a commit, a pull request, a session's id or a line of a file.

The history knows the commits that an agent made, by hash. An amend, a rebase or a squash changes the
hash, and a commit by hand has none there. Those are found by their message, or by their files and time,
and their remark starts with "a guess".
"""

import datetime as dt
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ovmem.model import Entry, Speaker, View
from ovmem.recall.ranking import Ranked
from ovmem.store import git, passages
from ovmem.store.exchanges import Exchange, attributed
from ovmem.store.history_index import HistoryReader, Row, subject_key
from ovmem.store.reader import PLACE_BITS
from ovmem.text.patterns import Lazy
from ovmem.text.terms import terms
from ovmem.text.typed import one_line

if TYPE_CHECKING:
    from ovmem.app import Context

T = TypeVar("T")
Match = tuple[Row, str]  # An exchange, and how it bears on what was asked for.

QUERY_CHARS = 400  # A longer query is a paste, whose hashes and lines nobody asked about.
MOST_REFERENCES = 3
MOST_FOUND = 6  # For one reference.
MOST_EDITS = 200  # Looked at for one commit.
DAY_S = 24 * 3600
EDITS_BEFORE_S = 30 * DAY_S  # An older edit is not taken for part of a commit.
MOST_PATH_WORDS = 8
TELLING_SUBJECT = 20  # A shorter subject, such as "fix tests", is used again and again.
PROMPT_CHARS, REASON_CHARS = 300, 600

_REFERENCE = Lazy(
    r"(?ai)(?P<url>https?://\S+/(?:pull|merge_requests)/(?P<linked>\d{1,9})\b)"
    r"|(?:\b(?:[pm]r|pull[ -]request|merge[ -]request)[ -]?[#!]?|(?<![\w&])#)(?P<pull>\d{1,9})\b"
    r"|(?P<path>(?<![^\s`'\"(<])[^\s`'\"(<]+?)(?::|#L)(?P<line>[1-9]\d{0,6})\b"
    r"|(?P<session>\b(?:[a-z]{2,8}-)?(?:[0-9a-f]{8}-[0-9a-f]{4}[\w-]*|ses_\w{8,})"
    r"|(?:(?<=\bsession )|^(?=[a-z]{2,8}-[\w-]+$))(?=[\w-]*\d)[\w-]{4,})"
    r"|(?<![\w-])(?P<commit>[0-9a-f]{7,40}|(?<=\bcommit )[0-9a-f]{4,6})(?![\w-])"
)
_PATH_START = Lazy(r"^|(?<=[\s`'\"(<])")


def find(ctx: "Context", query: str, view: View) -> list[Ranked]:
    """The exchanges behind the references that a query is or holds; none for any other query. Blocks."""
    named = [*_REFERENCE.finditer(query.strip())][:MOST_REFERENCES] if len(query) <= QUERY_CHARS else []
    if not (named and view.own and ctx.settings.history == "on" and ctx.store.history.refresh(view)):
        return []
    tracer = _Tracer(ctx, view)
    found: dict[str, Ranked] = {}
    for match in named:
        for each in tracer.resolve(match):
            found.setdefault(each.entry.id, each)
    return list(found.values())


def blame(ctx: "Context", path: str, line: int | None, limit: int) -> list[Ranked]:
    """The exchanges behind a file or folder, or behind one line. ``path`` starts at the project's root."""
    view = ctx.view("project")
    if not ctx.store.history.refresh(view):
        return []
    tracer = _Tracer(ctx, view)
    return tracer.read(tracer.of_line(path, line) if line else tracer.of_path(path, limit), limit, path)


def from_root(ctx: "Context", path: str) -> str:
    """A path as the history writes it. A relative one starts at the current folder, or else at the root."""
    project, given = ctx.project, Path(path)
    root = Path(os.path.realpath(project.root or project.cwd))
    places = [Path(os.path.realpath(start / given.parent), given.name) for start in (Path(project.cwd), root)]
    place = Path(os.path.normpath(next(filter(os.path.lexists, places), places[0])))
    return (place.relative_to(root) if place.is_relative_to(root) else place).as_posix()


class _Tracer:
    def __init__(self, ctx: "Context", view: View) -> None:
        self._ctx = ctx
        self._view = view
        self._root = ctx.project.root or ctx.project.cwd
        self._index = ctx.store.history.index

    def resolve(self, named: re.Match[str]) -> list[Ranked]:
        if named["path"]:
            path = self._path_ending(named.string[: named.end("path")])
            return self.read(self.of_line(path, int(named["line"])), MOST_FOUND, path) if path else []
        if number := named["pull"] or named["linked"]:
            return self.read(self._of_pull_request(str(int(number)), named["url"] or ""), MOST_FOUND)
        if named["session"]:
            return self.read(self._of_session(named["session"].lower()), 2 * MOST_FOUND)
        hash = named["commit"].lower()
        matches = self._of_commit(hash, self._repository.commit(hash))
        return self.read(matches or self._of_session(hash), MOST_FOUND)

    def read(self, matches: Iterable[Match], limit: int, path: str = "") -> list[Ranked]:
        first: dict[int, Match] = {}
        for row, remark in matches:
            first.setdefault(row.number, (row, remark))
        read = ((self._index.read(row), remark) for row, remark in list(first.values())[:limit])
        return [
            Ranked(_brief(exchange, path), 1.0, {}, "whole", remarks=(remark,), exchange=exchange)
            for exchange, remark in read
            if exchange
        ]

    def of_path(self, path: str, limit: int) -> list[Match]:
        inside = "@" if path == "." else f"@{path}/"
        former = self._repository.former_names(path) if os.path.isfile(Path(self._root, path)) else []
        keys = [f"@{name}" for name in (path, *former)]
        rows = self._here(lambda reader: reader.newest(limit, keys=[*keys, *reader.keys(inside)]))
        if rows or not (commit := self._repository.last_commit(path)):
            return [
                (row, f"edited {next((name for name in former if name in row.edited), path)}") for row in rows
            ]
        return self._of_commit(commit.hash, commit)  # A command changed it.

    def of_line(self, path: str, line: int) -> list[Match]:
        text = " ".join(git.lines_of(Path(self._root, path))[line - 1 : line])
        if blamed := self._repository.blame(path, line):
            commit, former = blamed
            return self._of_commit(commit.hash, commit._replace(paths=(former,)), text)
        if not os.path.lexists(Path(self._root, path)):  # It was deleted, or is on another branch.
            return self.of_path(path, MOST_FOUND)
        last = self._repository.last_commit(path)
        since = _stamp(last.authored) if last else ""
        rows = self._here(lambda reader: reader.newest(MOST_EDITS, since=since, keys=[f"@{path}"]))
        remark = f"a guess: edited {path}, and no commit has this line yet"
        return [(row, remark) for row in self._by_words(rows, text)]

    @cached_property
    def _repository(self) -> git.Repository:
        return git.Repository(self._root, self._ctx.app.env)

    def _here(self, question: Callable[[HistoryReader], T]) -> T:
        """Paths, subjects and numbers of pull requests mean something only within one project."""
        return self._index.ask(replace(self._view, everything=False), question)

    def _path_ending(self, text: str) -> str:
        """The file that the end of ``text`` names, if any. A name may have spaces and brackets.

        The last part of a path is enough for a file that was edited, if it fits only one.
        """
        ends = [text[start.end() :] for start in _PATH_START.finditer(text)][-MOST_PATH_WORDS:]
        names = [name for name in ends if name.isprintable() and "://" not in name]
        for path in (from_root(self._ctx, name) for name in names):
            if not os.path.isabs(path) and os.path.isfile(Path(self._root, path)):
                return path
        keys = self._here(lambda reader: reader.keys("@")) if Path(text).suffix[1:].isalpha() else {}
        for name in names:
            if len(fitting := [key[1:] for key in keys if f"/{key[1:]}".endswith(f"/{name}")]) == 1:
                return fitting[0]
        return ""

    def _of_session(self, id: str) -> list[Match]:
        """Its first two exchanges and its last ones."""

        def rows(reader: HistoryReader) -> list[Row]:
            ids = {name: (name.lower(), name.lower().partition("-")[2]) for name in reader.session_names()}
            fitting = [name for name, own in ids.items() if id in own] or [
                name for name, own in ids.items() if any(each.startswith(id) for each in own)
            ]
            return reader.of_session(fitting[0]) if len(fitting) == 1 else []

        found = self._index.ask(self._view, rows)
        shown = [*found[:2], *found[2:][2 - 2 * MOST_FOUND :]]
        return [(row, f"turn {row.place + 1} of {len(found)} in the session {row.session}") for row in shown]

    def _of_pull_request(self, number: str, url: str = "") -> list[Match]:
        def rows(reader: HistoryReader) -> list[Row]:
            return reader.newest(None, keys=[f"pr:{number}"])[::-1]

        known = self._index.ask(self._view, rows) if url else self._here(rows)
        own = [
            row for row in known if not url or any(each.ref.lower() == url.lower() for each in row.published)
        ]
        if not own:
            commit = None if known else self._repository.merge_of(number)
            return self._of_commit(commit.hash, commit) if commit else []
        matches = [(row, f"opened or edited pull request {number}") for row in own]
        return matches + self._work_before(own[0])

    def _work_before(self, opening: Row) -> list[Match]:
        """The turn that opens a pull request seldom says why. Those before it on its branch do."""
        if opening.branch:
            rows = self._here(lambda reader: reader.newest(MOST_EDITS, opening.branch, until=opening.at))
        else:
            session = self._here(lambda reader: reader.of_session(opening.session))
            rows = [row for row in reversed(session) if row.place < opening.place]
        matches = []
        for row in rows:
            if any(each.speaker is Speaker.PULL_REQUEST for each in row.published):
                break
            if row.edited or row.published:
                matches.append((row, f"a guess: earlier work on its {'branch' if row.branch else 'session'}"))
        return matches

    def _of_commit(self, hash: str, commit: git.Commit | None, line: str = "") -> list[Match]:
        """Who made it, and then the edits that went into it. Those nearest to ``line`` in words lead."""
        hash = commit.hash if commit else hash
        rows = self._index.ask(self._view, lambda r: r.newest(MOST_FOUND, keys=r.keys(f"commit:{hash[:7]}")))
        matches = [
            (row, f"made commit {hash[:7]}")
            for row in rows
            if any(e.ref and e.ref.lower()[: len(hash)] == hash[: len(e.ref)] for e in row.published)
        ]
        if not commit:
            return matches
        matches = matches or list(self._by_message(commit))
        for part in () if commit.paths else self._repository.merged_by(commit):  # Git lists none for a merge.
            traced = self._of_commit(part.hash, part)
            matches += [(row, f"{remark}, which commit {hash[:7]} merged") for row, remark in traced]
        if not commit.paths or (not matches and self._repository.is_by_another(commit)):
            return matches
        for row in self._by_words(self._edits_in(commit), line):
            paths = ", ".join([path for path in commit.paths if path in row.edited][:3])
            matches.append((row, f"a guess, by the files and the time: edited {paths} for commit {hash[:7]}"))
        return matches

    def _by_message(self, commit: git.Commit) -> Iterator[Match]:
        """A rewritten commit keeps its subject, and a squashed one lists those that it replaced."""
        lines = commit.message.strip().splitlines() or [""]
        keys, until = {subject_key(line) for line in lines}, _stamp(commit.committed + 1)
        since = _stamp(commit.authored - EDITS_BEFORE_S)
        for row in self._here(lambda reader: reader.newest(MOST_EDITS, None, since, until, keys=keys)):
            in_time = _stamp(commit.authored - DAY_S) <= row.at <= _stamp(commit.authored)
            for each in row.published:
                if (key := subject_key(each.subject)) in keys and (
                    in_time or len(each.subject) >= TELLING_SUBJECT
                ):
                    keys.remove(key)
                    made = f"made {each.ref[:7]}, which became" if each.ref else "made"
                    yield row, f"a guess, by the message and the time: {made} commit {commit.hash[:7]}"
        if number := git.pull_request_merged(commit.message):
            for row in self._here(lambda reader: reader.newest(1, keys=[f"pr:{number}"])):
                yield row, f"opened or edited pull request {number}, which commit {commit.hash[:7]} merged"

    def _edits_in(self, commit: git.Commit) -> list[Row]:
        """The edits of its files that no other commit took first. Newest first."""
        keys, until = [f"@{path}" for path in commit.paths], _stamp(commit.committed + 1)
        since = _stamp(commit.authored - EDITS_BEFORE_S)
        rows = self._here(lambda reader: reader.newest(MOST_EDITS, None, since, until, keys=keys))
        if not rows:
            return []
        others = self._repository.other_commits(commit, commit.paths, commit.authored - EDITS_BEFORE_S)
        taken = {path: list(map(_stamp, others.get(path, ()))) for path in commit.paths}
        authored = _stamp(commit.authored)

        def went_in(row: Row, path: str) -> bool:
            # An edit after the commit was first made can only have come with an amend or a squash.
            end = authored if row.at <= authored else until
            return path in taken and not any(row.at <= at < end for at in taken[path])

        return [row for row in rows if not row.rewound and any(went_in(row, path) for path in row.edited)]

    def _by_words(self, rows: list[Row], text: str) -> list[Row]:
        """Those that have most of the text's words first."""
        wanted, held = set(terms(text)), {row.number: set[str]() for row in rows}
        if wanted and len(rows) > 1:
            for passage, own in self._here(lambda reader: reader.terms_of(held)).items():
                held[passage >> PLACE_BITS] |= own & wanted
        return sorted(rows, key=lambda row: -len(held[row.number]))


def _brief(exchange: Exchange, path: str) -> Entry:
    """The exchange cut to its prompt, the reason given at the time, and its commits and pull requests."""
    prompts = [each for each in exchange.messages if each.speaker is Speaker.USER][:1]
    published = [each for each in exchange.messages if each.speaker in (Speaker.COMMIT, Speaker.PULL_REQUEST)]
    parts = [attributed(each, one_line(each.text, PROMPT_CHARS)) for each in prompts + published[:MOST_FOUND]]
    if reason := _reason(exchange, path):
        parts.insert(len(prompts), attributed(reason.speaker, one_line(reason.text, REASON_CHARS)))
    return replace(exchange.entry, text="\n".join(parts))


def _reason(exchange: Exchange, path: str) -> passages.Passage | None:
    """The agent's passage that best says why: it gives a reason, names the file, or concludes the turn."""
    found, name = passages.passages(exchange), Path(path).name
    scores = {
        passage: 2 * bool(flags & passages.EXPLAINS)
        + 2 * bool(name and name in passage.text)
        + bool(flags & passages.CONCLUDES)
        for passage, (speaker, _, flags) in zip(found, passages.traits(exchange, found), strict=True)
        if speaker in (Speaker.ASSISTANT, Speaker.PLAN)
    }
    return max(scores, key=scores.__getitem__, default=None)


def _stamp(seconds: int) -> str:
    """A commit's time as the history writes one. Git takes any number for a time."""
    return f"{dt.datetime.fromtimestamp(min(max(seconds, 0), 1 << 34), dt.UTC):%Y-%m-%dT%H:%M:%SZ}"
