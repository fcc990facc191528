"""The Markdown store: what is written, what a person may edit, and who sees what."""

import hashlib
import os
import stat
import subprocess
import sys
import tempfile
import threading
from itertools import cycle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovmem.errors import InputError, StoreError
from ovmem.model import Kind, View
from ovmem.recall.ranking import rank
from ovmem.store import Store, markdown
from ovmem.store.background import worker
from ovmem.store.layout import UNKNOWN_PROJECT, MarkdownFile
from tests.harness.gateway import wait_until

SHOP = View(("shop",))
ALL = View(everything=True)


def open_store(folder):
    return Store(folder / "memory", folder / "four-mem", folder / "data", None, folder / "history")


def wait_for_the_worker():
    wait_until(lambda: not worker._running)


@pytest.fixture
def store(tmp_path):
    wait_for_the_worker()  # An earlier test's jobs would meet this one's patches.
    return open_store(tmp_path)


def found(store, query, view=SHOP):
    return [item.entry.text for item in rank(store, query, view, limit=6)]


def texts(store, view=SHOP):
    return [memory.text for memory in store.entries(view)]


def entry(id, title, text, date="2026-04-12"):
    return f"<!-- id:{id} date:{date} type:decision tags:api,web -->\n## {title}\n\n{text}\n\n---\n\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_nothing_is_created_while_nothing_is_stored(store, tmp_path):
    store.start_background()
    store.complete()

    assert (found(store, "port"), texts(store), store.count(ALL), store.problems()) == ([], [], 0, [])
    assert store.get("a1b2c3d4", ALL) is None
    assert list(tmp_path.iterdir()) == []


def test_a_memory_is_written_in_four_mems_format_and_found_at_once(store):
    memory, new = store.add("Staging port is 6543", title="Port", type="decision", tags=["DB"], peer="shop")

    assert new
    assert store.file_of("shop").read_text(encoding="utf-8") == (
        "# Memory\n<!-- ovmem format:1 -->\n\n"
        f"<!-- id:{memory.id} date:{memory.date} type:decision tags:db -->\n"
        "## Port\n\nStaging port is 6543\n\n---\n"
    )
    assert found(store, "which port is staging on?") == ["Staging port is 6543"]
    assert store.get(memory.id, SHOP) == memory


def test_only_the_owner_can_read_the_store_and_its_index(store, tmp_path):
    store.add("Staging port is 6543", peer="shop")
    found(store, "port")

    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


def test_a_project_sees_its_own_memories_and_the_users(store):
    store.add("The shop port is 1", peer="shop")
    other, _ = store.add("The fleet port is 2", peer="fleet")
    store.add("The laptop port is 3")

    assert sorted(found(store, "port")) == ["The laptop port is 3", "The shop port is 1"]
    assert store.get(other.id, SHOP) is None
    assert len(found(store, "port", ALL)) == store.count(ALL) == 3


def test_an_exact_repeat_is_stored_once(store):
    first, _ = store.add("Use tabs\r\nalways", peer="shop")

    assert store.add("\nUse tabs\nalways ", peer="shop") == (first, False)


def test_one_title_with_two_texts_is_two_memories_and_so_is_the_reverse(store):
    for title, text in (("Port", "6543"), ("Port", "7654"), ("Pin", "6543")):
        store.add(text, title=title, peer="shop")

    assert texts(store) == ["6543", "7654", "6543"]
    assert found(store, "6543") == ["6543", "6543"]


AWKWARD = [
    "---",
    "--- ",
    "\\---",
    "## a",
    "# 2026-01-01",
    "# a",
    "```",
    "````",
    "~~~",
    "\\```",
    "```py",
    "\\",
]
AWKWARD += [
    "<!-- id:00000100 date:2026-01-01 type:fact tags: -->",
    "<!-- a -->",
    "",
    "\r",
    "\ufeff",
    "\u2028",
]
ANY_TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), max_size=8).map("\n".join)


@settings(max_examples=settings().max_examples // 6)  # Each makes a store on disk.
@given(st.lists(st.tuples(ANY_TEXT.filter(str.strip), ANY_TEXT, ANY_TEXT), min_size=1, max_size=3))
def test_any_text_title_and_tag_round_trips(given):
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(Path(folder))
        added = [store.add(text, title=title, tags=[tag]) for text, title, tag in given]

        assert [memory.text for memory, _ in added] == [markdown.clean(text) for text, _, _ in given]
        memories = [memory for memory, new in reversed(added) if new]
        assert store.entries(ALL) == memories
        store.remove(memories.pop())
        assert store.entries(ALL) == memories


@given(st.lists(ANY_TEXT, max_size=4).map("\n".join), st.booleans())
def test_the_sections_of_any_file_never_overlap(text, escaped):
    data = text.encode()

    spans = [
        (s.start, s.end)
        for page in markdown.pages(data)
        for s in markdown.sections(data, page, escaped=escaped)
    ]

    offsets = [0, *(offset for span in spans for offset in span), len(data)]
    assert offsets == sorted(offsets)


def test_only_line_ends_and_surrounding_blank_space_are_changed(store):
    assert store.add("\n\n  if a:\r\n\n\tb  \n c \n")[0].text == "  if a:\n\n\tb  \n c"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": " \n"}, "empty"),
        ({"text": "a\ud800"}, "surrogate"),
        ({"text": "a", "type": "x"}, "decision"),
    ],
)
def test_bad_input_is_refused_with_its_cause(store, arguments, cause):
    with pytest.raises(InputError, match=cause):
        store.add(**arguments)


@pytest.mark.parametrize("peer", ["..", ".", "../../x", "/etc", "a\\..\\b", "C:", "项目 🎉"])
def test_no_peer_names_a_path_outside_the_store(store, tmp_path, peer):
    memory, _ = store.add("Port 6543", peer=peer)

    assert Path(memory.source).resolve().parent.parent == (tmp_path / "memory" / "projects").resolve()
    assert store.entries(View((peer,))) == [memory]


def test_an_edit_by_rename_with_free_text_and_crlf_is_found_and_kept(store):
    first, _ = store.add("Staging port is 6543", peer="shop")
    store.add("Deploys go through Argo", peer="shop")
    path = store.file_of("shop")
    assert len(texts(store)) == 2
    typed = path.read_text(encoding="utf-8") + "\nAsk Dana about kerberos.\n\n## Backups\nNightly, to tape.\n"
    edited = "\ufeff" + typed.replace("Argo", "Flux").replace("\n", "\r\n")
    write(path.with_name("draft"), edited).replace(path)

    assert found(store, "kerberos") == ["Ask Dana about kerberos."]
    assert found(store, "backups") == ["Nightly, to tape."]
    assert found(store, "argo") == []
    store.remove(first)

    start, end = edited.index(f"<!-- id:{first.id}"), edited.rindex("<!-- id:")
    assert path.read_bytes() == (edited[:start] + edited[end:]).encode()
    store.add("One more", peer="shop")
    assert b"\n" not in path.read_bytes().replace(b"\r\n", b"")


def test_an_edit_of_the_same_size_in_the_same_instant_is_seen(store):
    for port in range(1000, 1020):
        write(store.file_of("shop"), entry("a1", "Port", f"It is {port}"))

        assert texts(store) == [f"It is {port}"]


def test_a_section_typed_by_hand_keeps_its_code_fence_and_can_be_forgotten(store):
    script = "```sh\n## build\n---\nmake\n```"
    path = write(store.file_of("shop"), f"# Notes\n\n## Building\n{script}\n\n## Only a title\n")

    assert texts(store) == ["Only a title", script]
    store.remove(store.entries(SHOP)[1])
    assert path.read_text(encoding="utf-8") == "# Notes\n\n## Only a title\n"


def test_an_entry_copied_with_its_comment_is_a_memory_of_its_own(store):
    write(store.file_of("shop"), entry("a1", "Port", "6543") + entry("a1", "Host", "db.internal"))
    copy, original = store.entries(SHOP)

    store.remove(store.get(copy.id, SHOP))

    assert store.entries(SHOP) == [original]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_file_that_is_not_utf8_is_named_and_left_untouched(store, encoding):
    store.add("The laptop port is 3")
    path = write(store.file_of("shop"), "")
    path.write_bytes(data := "## Café\nport 1\n".encode(encoding))

    with pytest.raises(StoreError, match="not UTF-8"):
        store.add("More", peer="shop")

    assert [str(path) in problem for problem in store.problems()] == [True]
    assert found(store, "port") == ["The laptop port is 3"]
    assert store.lookup("shop", ["a1"]) is None
    assert path.read_bytes() == data


def test_lookup_tells_an_edit_and_a_deletion_from_a_missing_file(store):
    path = write(store.file_of("shop"), entry("a1", "Port", "6543") + entry("a2", "Host", "db"))
    assert store.lookup("shop", ["a1", "a2"]).keys() == {"a1", "a2"}

    write(path, entry("a1", "Port", "7654"))
    assert {id: memory.text for id, memory in store.lookup("shop", ["a1", "a2"]).items()} == {"a1": "7654"}
    write(path, "")  # As an editor does just before it writes.
    assert store.lookup("shop", ["a1"]) is None
    path.unlink()
    assert store.lookup("shop", ["a1"]) is None
    assert texts(store) == []


def test_four_mem_is_read_in_place_and_changed_only_by_forget(store, tmp_path):
    folder = hashlib.sha256(b"/home/me/app").hexdigest()[:12]
    ruled = "Above\n\n---\n\nBelow\n## Part\nMore"
    write(
        tmp_path / "four-mem/MEMORY.md",
        entry("soul0001", "Identity", "Edit me") + entry("g1", "Tabs", "Tabs"),
    )
    rest = entry("p2", "Host", "db.internal")
    path = write(tmp_path / f"four-mem/projects/{folder}/MEMORY.md", entry("p1", "REST", ruled) + rest)
    app = View(("app",), ("/home/me/app",))

    store.add("New", peer="app")

    assert sorted(texts(store, app)) == [ruled, "New", "Tabs", "db.internal"]
    assert texts(store) == ["Tabs"]
    store.remove(store.get("p1", app))
    assert path.read_text(encoding="utf-8") == rest


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Call parseInvoiceDate first", "invoice date"),
        ("Call parseInvoiceDate first", "parseinvoicedate"),
        ("Raise max_retry_budget slowly", "retry budget"),
        ("See src/billing/tax_rules.py", "billing rules"),
        ("HTTPServer2 is gone", "http server"),
        ("We run PostgreSQL", "postgres"),
        ("数据库端口是 6543", "端口是多少"),
        ("他养了一只猫", "猫"),
        ("Le café ferme", "CAFE"),
        ("Порт стенда 6543", "порт"),
        ("Staging port", 'port" OR * NEAR(a b) -x ^ text: \0 \ud800'),
    ],
)
def test_a_memory_is_found_by_its_parts(store, text, query):
    store.add(text, peer="shop")
    store.add("Unrelated lunch menu", peer="shop")

    assert found(store, query) == [text]


@pytest.mark.parametrize("harm", ["delete", "garbage", "truncate", "middle"])
def test_a_missing_or_damaged_index_is_rebuilt(tmp_path, harm):
    store = open_store(tmp_path)
    write(store.file_of("shop"), "".join(entry(f"a{n}", f"Note {n}", f"Port {n}") for n in range(50)))
    os.utime(store.file_of("shop"), (0, 0))
    store.complete()
    store.index.database.drop_log()
    path = store.index.database.path
    if harm == "delete":
        path.unlink()
    else:
        data = path.read_bytes()
        kept = {"garbage": 0, "truncate": 0, "middle": 3 * 4096}[harm]
        path.write_bytes(b"" if harm == "truncate" else data[:kept].ljust(len(data), b"x"))

    assert found(open_store(tmp_path), "port 7")[0] == "Port 7"
    assert found(store, "port 8")[0] == "Port 8"


def test_a_change_indexes_only_the_changed_entries(store):
    path = write(store.file_of("shop"), "".join(entry(f"{n:08}", "Note", f"Port {n}") for n in range(500)))

    def numbers():
        store.complete()
        return store.index.database.read(lambda db: set(db.execute("SELECT number FROM entries")))

    before = numbers()
    store.add("Another", peer="shop")
    path.write_bytes(path.read_bytes().replace(b"Port 250", b"Pier 250").replace(b"\n", b"\r\n"))
    after = numbers()

    assert (len(before - after), len(after - before)) == (1, 2)
    assert found(store, "pier")[0] == "Pier 250"


def test_a_file_that_an_editor_has_half_written_is_not_indexed_anew(store, monkeypatch):
    whole = "".join(entry(f"{n:08}", "Note", f"Port {n}") for n in range(500))
    path = write(store.file_of("shop"), whole)
    store.complete()
    monkeypatch.setattr("ovmem.store.indexing.SAVE_S", 1000)
    monkeypatch.setattr("time.sleep", lambda _: write(path, whole))  # The editor ends its save.

    write(path, whole[:1000])
    os.utime(path, (1, 1))  # During a truncation the file still has its old time.
    store.complete()

    numbers = "SELECT count(*), max(number) FROM entries"
    assert store.index.database.read(lambda db: db.execute(numbers).fetchone()) == (500, 500)


def test_a_file_too_big_for_a_prompt_is_indexed_in_the_background(store, monkeypatch):
    monkeypatch.setattr("ovmem.store.INLINE_INDEXING_S", 0)
    store.start_background()
    wait_for_the_worker()
    write(store.file_of("shop"), entry("a1", "Port", "6543"))
    answered = threading.Event()
    worker.submit(lambda: answered.wait(60))

    at_once = found(store, "port")
    answered.set()

    assert at_once == []
    assert wait_until(lambda: found(store, "port")) == ["6543"]


def test_a_forgotten_memory_is_in_no_file(store, tmp_path):
    memory, _ = store.add("The vault word is xylocarp", peer="shop")
    store.add("Something else", peer="shop")
    assert found(store, "xylocarp")

    store.remove(memory)

    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"xylo" in path.read_bytes()] == []


WRITER = """
import sys
from pathlib import Path
from ovmem.model import View
from ovmem.store import Store
folder = Path(sys.argv[1])
store = Store(folder / "memory", folder / "four-mem", folder / "data", None, folder / "history")
for n in range(int(sys.argv[3])):
    memory, _ = store.add(f"Writer {sys.argv[2]} note {n}", peer="shop")
    print(memory.text, flush=True)
    assert store.get(memory.id, View(("shop",))) == memory
    store.remove(store.add(f"Passing {sys.argv[2]} {n}", peer="shop")[0])
    store.add("Said by all", peer="shop")
"""


def test_with_eight_writers_and_one_killed_every_acknowledged_memory_is_there_once(store, tmp_path):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, str(n), "8" if n else "9999"],
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        for n in range(8)
    ]
    acknowledged = [writers[0].stdout.readline().strip() for _ in range(3)]
    writers[0].kill()
    for writer in writers:
        with writer:
            acknowledged += writer.stdout.read().splitlines()

    stored = texts(store)
    assert [writer.returncode for writer in writers[1:]] == [0] * 7
    assert len(acknowledged) >= 59
    assert {stored.count(text) for text in [*acknowledged, "Said by all"]} == {1}
    assert store.count(SHOP) == store.file_of("shop").read_bytes().count(b"<!-- id:")


@given(st.lists(ANY_TEXT, max_size=6))
def test_a_search_of_a_file_finds_what_parsing_all_of_it_does(parts):
    comments = ["<!-- id:a1 date:2026-01-02 peer:shop -->", "<!-- id:a2 -->", "<!-- id:a3 date:soon -->"]
    data = "".join(f"{text}\n{comment}\n" for text, comment in zip(parts, cycle(comments))).encode()
    source = MarkdownFile("2026-03.md", UNKNOWN_PROJECT, Kind.DIARY)
    everything = [(section.start, section.end, entry) for section, entry in source.scan(data)]

    for each in everything:
        assert each in [(s.start, s.end, entry) for s, entry in source.scan(data, holding=each[2].text)]


def test_forgetting_a_memory_of_common_words_parses_few_others(store, monkeypatch):
    words = ["Never use", "sleep in", "staging tests"]
    write(store.file_of("shop"), "".join(entry(f"{n:08}", "Note", words[n % 3]) for n in range(900)))
    memory, _ = store.add(" ".join(words), peer="shop")
    parsed, sections = [], markdown.sections
    monkeypatch.setattr(markdown, "sections", lambda *a, **k: parsed.extend(f := [*sections(*a, **k)]) or f)

    store.remove(memory)

    assert 0 < len(parsed) < 10
    assert store.count(SHOP) == 900


@pytest.mark.parametrize("count", [2, 60])
def test_several_memories_are_removed_at_once(store, count):
    write(store.file_of("shop"), "".join(entry(f"{n:08}", "Note", f"Port {n}") for n in range(70)))
    own, _ = store.add("The laptop port is 3")
    memories = [memory for memory in store.entries(SHOP) if memory != own]

    store.remove(own, *memories[:count], memories[0])

    assert store.entries(SHOP) == memories[count:]
