"""The user's own store, kept in git or in a synced folder."""

import random
from dataclasses import replace

import pytest

from ovmem.errors import StoreError
from ovmem.model import Message, Speaker, View
from ovmem.store import Store
from tests.harness.git import commit, git

ALL = View(everything=True)
MARKERS = "<<<<<<< HEAD\nPort 1.\n=======\nPort 2.\n>>>>>>> 1a2b3c4"


def store_in(folder):
    return Store(folder / "memory", folder / "four-mem", folder / "data", None, folder / "history")


def held(store):
    return {memory.id: (memory.title, memory.text, memory.tags) for memory in store.entries(ALL)}


def entry(id, text):
    return f"<!-- id:{id} date:2027-01-01 type:fact tags: -->\n## Note\n\n{text}\n\n---\n"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "memory").mkdir()
    return store_in(tmp_path)


@pytest.mark.parametrize(("seed", "autocrlf"), [(0, "false"), (1, "true")])
def test_two_computers_that_change_different_memories_merge_with_no_conflict(tmp_path, seed, autocrlf):
    chance, roots = random.Random(seed), [tmp_path / name / "memory" for name in "ab"]
    stores = [store_in(root.parent) for root in roots]
    for number in range(4):
        stores[0].add(f"From before git {number}.")
    git(roots[0], "init")
    commit(roots[0])
    git(tmp_path, "clone", "-c", f"core.autocrlf={autocrlf}", *roots)
    expected = held(stores[0])

    def text():
        return f"Note {chance.getrandbits(40)}." + chance.choice(["", "\nThe same last line."])

    for turn in range(6):
        untouched = chance.sample(sorted(expected), len(expected))
        for number, (store, root) in enumerate(zip(stores, roots, strict=True)):
            for action in chance.choices(["add", "add", "edit", "tag", "forget", "forget"], k=3):
                if action == "add" or not untouched:
                    memory = store.add(text(), peer=chance.choice([None, None, "shop"]))[0]
                elif action == "forget":
                    store.remove(store.get(id := untouched.pop(), ALL))
                    del expected[id]
                    continue
                else:
                    old = store.get(untouched.pop(), ALL)
                    new = (
                        replace(old, text=text(), title="")
                        if action == "edit"
                        else replace(old, tags=(f"t{turn}",))
                    )
                    memory = store.update(old, new)
                expected[memory.id] = (memory.title, memory.text, memory.tags)
            said = [(Speaker.USER, f"Question {turn} {number}?"), (Speaker.ASSISTANT, "Done.")]
            messages = [Message("", who, words, "2027-01-01T12:00:00Z") for who, words in said]
            store.diary.add(f"session-{turn}-{number}", "shop", messages)
            commit(root)
        git(roots[1], "pull")
        git(roots[0], "pull", roots[1])

        assert held(stores[0]) == held(stores[1]) == expected
    assert [each.text.count("Done.") for each in stores[1].diary.recent(ALL, 100_000)] == [1] * 12
    assert ".lock" not in git(roots[0], "ls-files")


def test_replacing_a_long_memory_brings_back_none_that_the_other_computer_forgot(
    agent, home, project, tmp_path
):
    session, root, steps = agent.session(project), home.openviking / "memory", "\n".join(map(str, range(12)))
    old, short = session.store(f"Old steps:\n{steps}"), session.store("A short one.")
    git(root, "init")
    commit(root)
    git(tmp_path, "clone", root, clone := tmp_path / "other/memory")
    (other := store_in(clone.parent)).remove(other.get(short, ALL))
    session.store(f"New steps:\n{steps}", replaces=old)
    commit(root)
    commit(clone)

    git(root, "pull", clone)

    assert [memory["title"] for memory in session.memories()] == ["New steps:"]


@pytest.mark.parametrize(
    "middle",
    [
        f"<<<<<<< HEAD\n{entry('aaaaaaaa', 'One.')}=======\n{entry('bbbbbbbb', 'Two.')}>>>>>>> theirs\n",
        entry("aaaaaaaa", MARKERS),
        entry("aaaaaaaa", MARKERS.replace("=======", "||||||| base\nPort 0.\n=======")),
        f"{MARKERS}\n",
        ">>>>>>> theirs\n",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_conflict_is_told_and_not_read_and_the_rest_of_the_file_is(store, middle, line_end):
    file = store.file_of(None)
    file.write_text(
        f"{entry('11111111', 'Before.')}\n{middle}\n{entry('22222222', 'After.')}", newline=line_end
    )

    assert sorted(memory.text for memory in store.entries(ALL)) == ["After.", "Before."]
    assert [f"{file} has conflict markers at line" in problem for problem in store.problems()] == [True]
    assert store.lookup(None, ["aaaaaaaa"]) is None  # Or its copy on a server would be deleted.
    with pytest.raises(StoreError, match="conflict markers"):
        store.add("Another.")


def test_a_memory_about_conflict_markers_is_no_conflict(store):
    fenced = f"It looks like this:\n```\n{MARKERS}\n```"
    store.file_of(None).write_text(entry("11111111", fenced))  # As 0.1.0 wrote it.
    store.add(MARKERS)

    assert (sorted(memory.text for memory in store.entries(ALL)), store.problems()) == ([MARKERS, fenced], [])


@pytest.mark.parametrize(
    "name",
    [
        "MEMORY (laptop's conflicted copy 2027-01-01).md",
        "MEMORY.sync-conflict-20270101-120000-ABCDEFG.md",
        "projects/shop/MEMORY 2.md",
        "projects/shop/MEMORY-DESKTOP-7Q.md",
        "projects/shop/MEMORY (Konflikt 2027-01-01 120000).md",
        "projects/shop (conflicted copy)/MEMORY.md",
        "diary/2027-01-01 (1).md",
        "diary/2026-11-LAPTOP.md",
    ],
)
def test_a_sync_tools_conflicted_copy_is_told_and_not_read(store, name):
    store.add("The original.", peer="shop")
    (copy := store.file_of(None).parent / name).parent.mkdir(exist_ok=True)
    copy.write_text(entry("aaaaaaaa", "The copy."))

    assert [memory.text for memory in store.entries(ALL)] == ["The original."]
    assert ["conflicted copy, and is not read" in problem for problem in store.problems("shop")] == [True]


def test_two_additions_that_a_merge_has_shuffled_are_told(store):
    unended = entry("11111111", "One.").removesuffix("\n---\n")
    store.file_of(None).write_text(f"{unended}{entry('22222222', 'Two.')}<!-- end:1a2b3c -->\n")

    assert ["mixed the lines of two entries" in problem for problem in store.problems()] == [True]
    assert len(store.entries(ALL)) == 2
