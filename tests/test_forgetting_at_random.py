"""A user talks, stores, forgets, forks and imports at random. What the replies show is exactly what goes."""

import random
import re
from functools import partial

import pytest

from ovmem.memories import filing
from ovmem.store.history import EVERYTHING
from ovmem.text.sentences import sentences
from tests.harness.agent import Agent
from tests.harness.home import Home

STEPS = 60
_NAME = re.compile(r"\b[a-z]+\d+x\b")  # Each piece of work, and each fact, has a name of its own.


class User:
    def __init__(self, agent, project, ovmem, folder, seed):
        self.agent, self.project, self.ovmem, self.folder = agent, project, ovmem, folder
        self.dice, self.count = random.Random(seed), 0
        self.store = agent.app.context().store
        self.sessions, self.zips = [agent.session(project)], []
        self.gone = set()  # The names that must never come back.

    def step(self):
        weights = {self.talk: 6, self.keep: 4, self.begin: 1, self.fork: 2, self.export: 1, self.import_: 2}
        weights |= {self.forget_memory: 3, self.forget_exchange: 2, self.forget_session: 0.7, self.move: 0.5}
        self.dice.choices([*weights], [*weights.values()])[0](self.dice.choice(self.sessions))
        assert not self.gone & names(held(self.store))

    def work(self, verb):
        self.count += 1
        return f"{verb} the work{self.count}x parser."

    def talk(self, session):
        quoted = [memory.text for memory in self.some(self.store.entries(EVERYTHING))]
        session.turn(" ".join([*quoted, self.work("Mend")]), "\n".join([self.work("Mended"), *quoted]))

    def keep(self, session):
        task, name = self.work("Mend"), f"the safe{self.count}x takes code{self.count}x"
        session.prompt(self.dice.choice([f"{task} Oh, and {name} these days.", f"Note that {name}."]))
        session.store(f"{name.capitalize()}.")
        session.stop(f"Noted: code{self.count}x for safe{self.count}x. {self.work('Mended')}")

    def begin(self, _):
        self.sessions.append(self.agent.session(self.project))

    def fork(self, session):
        if session.transcript.path.exists():
            self.sessions.append(self.agent.session(self.project, session.transcript.fork()))
            self.talk(self.sessions[-1])

    def export(self, _):
        self.zips.append(self.folder / f"{len(self.zips)}.zip")
        assert self.ovmem("export", self.zips[-1]).exit_code == 0

    def import_(self, session):
        session.hook("SessionEnd")
        before = held(self.store)
        assert self.ovmem("import", *self.some(self.zips), "--yes").exit_code == 0
        assert words_of(held(self.store), "memory", "exchange") == words_of(before, "memory", "exchange")

    def move(self, _):
        """A new computer gets an export, and then some of the transcripts."""
        self.export(None)
        with Home(self.folder / f"other-{len(self.zips)}") as other:
            there = other.project("shop")
            for path in (each.transcript.path for each in self.sessions):
                if path.exists() and self.dice.random() < 0.7:
                    text = path.read_text(encoding="utf-8").replace(str(self.project), str(there))
                    other.write(f".claude/projects/shop/{path.name}", text)
            for source in ([self.zips[-1]], []):
                assert self.ovmem("import", *source, "--yes", at=other, cwd=there).exit_code == 0
            with Agent(other) as agent:
                arrived = held(agent.app.context().store)
        assert names(arrived) == names(held(self.store))

    def forget_memory(self, session):
        for memory in self.some(self.store.entries(EVERYTHING), 1):
            own, task = set(_NAME.findall(memory.text)), self.work("Mend")
            session.prompt(f"Forget about {' and '.join(sorted(own))}. {task}")
            filing.catch_up_all(self.agent.app)
            self.check(partial(session.text, "memory_forget", id=memory.id), own)
            session.stop(f"I forgot {' and '.join(sorted(own))}. {(done := self.work('Mended'))}")
            assert {task, done} <= words_of(held(self.store), "exchange")

    def forget_exchange(self, session):
        for exchange in self.some(self.store.history.exchanges(session.name), 1):
            self.check_turns([exchange], exchange.id)

    def forget_session(self, session):
        if exchanges := self.store.history.exchanges(session.name):
            self.check_turns(exchanges, "--session", session.name)

    def check_turns(self, exchanges, *which):
        turns, before = {exchange.id for exchange in exchanges}, held(self.store)
        turns |= {memory.id for memory in self.store.entries(EVERYTHING) if memory.turn in turns}
        elsewhere = names(each for each in before if each[0] != "diary" and each[1] not in turns)
        self.check(lambda: self.ovmem("forget", *which, "--yes").stdout, names(before) - elsewhere, turns)

    def check(self, forget, due, whole=()):
        """Just the names that are ``due`` go, with the entries in ``whole``, and the reply shows it all."""
        before = held(self.store)
        reply = forget().partition("These only look alike")[0]
        reply, after = reply[reply.index("Forgot ") :].replace("\n  ", " "), held(self.store)
        went, left = before - after, {id for _, id, _ in after}
        for _, id, sentence in went:
            shown = (line for line in reply.splitlines() if id in line)
            assert any(sentence in line or (id not in left and f"{id}]" in line) for line in shown), reply
        assert set(re.findall(r"\b(?:[0-9a-f]{8}|[0-9a-f]{12})\b(?!-)", reply.partition("\n")[2])) == {
            id for _, id, _ in went
        }
        assert names(before) - names(after) == due and not left.intersection(whole)
        assert all(
            id in whole or due & names([each]) for each in went if each[0] != "diary" for id in each[1:2]
        )
        self.gone |= due

    def some(self, items, chance=0.5):
        return [self.dice.choice(items)] if items and self.dice.random() < chance else []


def held(store):
    """Each sentence of each entry, as (kind, id, sentence)."""
    texts = [("memory", memory.id, memory.text) for memory in store.entries(EVERYTHING)]
    for exchange in (each for name in store.history.names() for each in store.history.exchanges(name)):
        texts += [("exchange", exchange.id, message.text) for message in exchange.messages]
    for entry in store.diary.recent(EVERYTHING, 2):
        texts += [
            ("diary", entry.id, text) for text in re.findall(r"(?m)^- (?:Asked|Ended): (.*)", entry.text)
        ]
    return {(kind, id, sentence) for kind, id, text in texts for sentence in sentences(text)}


def words_of(found, *kinds):
    return {sentence for kind, _, sentence in found if kind in kinds}


def names(found):
    return {name for _, _, sentence in found for name in _NAME.findall(sentence)}


@pytest.mark.parametrize("seed", range(3))
def test_what_the_replies_showed_is_exactly_what_went(home, agent, project, ovmem, tmp_path, seed):
    user = User(agent, project, ovmem, tmp_path, seed)

    for _ in range(STEPS):
        user.step()

    assert user.gone and [name for name in user.gone if home.files_holding(name)] == []
