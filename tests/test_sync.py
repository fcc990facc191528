"""Stored memories on several computers of one user."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovmem.delivery import server_files, sync, versions
from ovmem.delivery.courier import Courier
from ovmem.memories import forgetting, storing
from tests.harness import faults
from tests.harness.computers import play
from tests.harness.gateway import context_of, wait_until
from tests.harness.home import Home
from tests.harness.loopback import Reply
from tests.harness.synced import PEER, Computer

FACT, OTHER = "The staging database listens on port 6543.", "Invoices round half to even."
NOTES = f"viking://user/default/peers/{PEER}/memories/notes"
TOKEN = "ghp_" + "aB3dE5" * 6


@pytest.fixture
def computer(tmp_path, cleanup, server):
    def make(name, server=server):
        return cleanup.enter_context(Computer(cleanup.enter_context(Home(tmp_path / name)), server))

    return make


@pytest.fixture
def pair(computer):
    """Two computers that both have FACT, and its id."""
    a, b = computer("a"), computer("b")
    id = a.chat.store(FACT)
    assert a.sync() == b.sync() == [FACT]
    return a, b, id


def test_three_computers_converge_with_nothing_lost_and_nothing_back_from_the_dead(tmp_path, server):
    troubles = ("kills", "conflicts", "forget", "restore")

    counts = play(tmp_path, server.connection, seed=2, steps=200, until=troubles)

    assert all(counts[name] for name in troubles)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc-+"), st.sampled_from(["", "x"])), max_size=12)
)
def test_a_merge_does_not_depend_on_order_and_follows_each_of_its_inputs(steps):
    heads = [versions.changed({}, versions.DEFAULTS | {"text": "a"})] * 3
    for who, text, tags in steps:
        if text == "+":
            heads[who] = versions.merge([heads[who], heads[who - 1]])[0]
        elif text == "-":
            heads[who] = versions.removed(heads[who].pasts)
        else:
            heads[who] = versions.changed(heads[who].pasts, versions.DEFAULTS | {"text": text, "tags": tags})

    merged, rivals = versions.merge(heads)

    assert versions.merge(heads[::-1]) == (merged, rivals)
    assert versions.merge([merged, *heads])[0].values.get("text") == merged.values.get("text")
    assert versions.merge([merged]) == (merged, [])
    assert all({*head.pasts["text"]} <= {*merged.pasts["text"]} for head in heads)
    assert versions.merge([*heads, versions.FORGOTTEN]) == (versions.FORGOTTEN, [])


def test_a_new_computer_gets_every_memory_whole_and_an_idle_check_is_one_request(computer, server):
    a, b = computer("a"), computer("b")
    a.chat.store(FACT, title="Port", type="decision", tags=["db", "pinned", "a --> b"])
    a.chat.store("Answer in British English.", type="preference", scope="global")
    a.chat.store(
        '  f[a](b)\n---\n<!-- id:x -->\nviking://r viking\\://\n<!-- MEMORY_FIELDS\n{"ovmem": 1}\n-->'
    )
    a.sync(), b.sync()

    assert {*b.memories()} == {*a.memories()} and len(b.memories()) == 3
    assert "British" in context_of(b.chat.prompt("hello"))
    before = len(server.requests)
    b.portal.call(Courier(b.app, forgetting.erase).sync, b.ctx)
    assert len(server.requests) == before + 1


def test_a_gateway_pulls_by_itself_and_no_prompt_waits_for_it(home, project, computer, server):
    (a := computer("a")).chat.store(FACT)
    a.sync()
    hung = server.inject(faults.hang, on="/fs/tree")
    gateway = home.serve(cwd=project)
    gateway.tools()
    wait_until(lambda: hung)

    assert FACT in gateway.text("memory_recall", query="Which port has the staging database?")
    server.stop(), server.start()
    wait_until(lambda: home.files_holding(FACT))


def test_a_forget_takes_its_sentences_on_the_other_computer_and_leaves_no_text_anywhere(computer, server):
    a, b = computer("a"), computer("b")
    a.home.connect(server, autoRecall=False)
    a.chat.turn("How are invoices rounded?", OTHER)
    a.chat.prompt("Note where the walrus cluster is")
    id = a.chat.store(FACT)
    a.chat.stop(f"Noted. {FACT}")
    a.sync(), b.sync()

    b.chat.call("memory_forget", id=id)
    b.sync()

    assert a.sync() == [] and not server.texts and "port" not in str(server.memories)
    assert not a.home.files_holding("port 6543") and a.home.files_holding("walrus cluster")
    assert a.home.files_holding(OTHER)


def test_a_replaced_memory_goes_from_the_other_computer_and_its_history_stays(computer):
    a, b = computer("a"), computer("b")
    a.chat.prompt("Note where the walrus cluster is")
    id = a.chat.store(FACT)
    a.chat.stop("Noted.")
    a.sync(), b.sync()

    b.chat.store(OTHER, replaces=id)

    assert b.sync() == a.sync() == [OTHER] and a.home.files_holding("walrus cluster")


def test_a_forget_beats_an_edit_made_offline(pair):
    a, b, id = pair
    a.change(id, text=OTHER)
    b.chat.call("memory_forget", id=id)

    assert b.sync() == a.sync() == b.sync() == []


def test_two_edits_keep_both_texts_and_both_computers_say_so(pair):
    a, b, id = pair
    a.change(id, text="Port 1.")
    b.by_hand(FACT, "Port 2.")

    a.sync()

    assert b.sync() == a.sync() == ["Port 1.", "Port 2."] and {*a.memories()} == {*b.memories()}
    (rival,) = (memory.id for memory in a.memories() if memory.id != id)
    for each in (a, b):
        assert f"changed the memory {id}. Both texts are kept, the other as {rival}" in each.app.notices[-1]


def test_an_edit_here_and_a_pin_and_a_move_there_are_no_conflict(pair, server):
    a, b, id = pair
    a.change(id, text=OTHER)
    b.change(id, tags=("pinned",), peer="renamed")

    a.sync(), b.sync(), a.sync()

    assert [(each.id, each.text, each.tags, each.peer) for each in {*a.memories(), *b.memories()}] == [
        (id, OTHER, ("pinned",), "renamed")
    ]
    assert ["/peers/renamed/" in uri for uri in server.texts] == [True]


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("what", ["memory", ""])
def test_a_restored_folder_brings_nothing_back_and_takes_nothing_away(pair, tmp_path, what, copy):
    a, b, id = pair
    doomed = a.chat.store("Doomed.")
    a.sync()
    a.app.outbox.close()
    shutil.copytree(a.home.openviking / what, tmp_path / "backup")
    a.chat.call("memory_forget", id=doomed)
    a.change(id, text="Port 7000.")
    a.chat.store(OTHER, scope="global")
    a.sync()

    a.app.outbox.close()
    shutil.rmtree(a.home.openviking / what)
    shutil.copytree(tmp_path / "backup", a.home.openviking / what, copy_function=copy)

    assert a.sync() == b.sync() == [OTHER, "Port 7000."]


@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        ("edit", "edit", ["Port 2."]),
        ("edit", "type", ["Port 2."]),
        ("type", "edit", ["Port 2."]),
        ("edit", "delete", []),
        ("edit", "replace", [OTHER]),
        ("store", "delete", []),
        ("pin", "pin", [FACT]),
    ],
)
def test_a_restored_folder_does_not_bring_back_what_came_and_went_between_two_syncs(
    pair, tmp_path, before, after, left
):
    a, b, id = pair
    texts = iter(["Port 1.", "Port 2."])
    actions = {
        "edit": lambda: a.change(id, text=next(texts)),
        "type": lambda: a.by_hand(a.memories()[0].text, next(texts)),
        "store": lambda: a.chat.store(OTHER),
        "pin": lambda: a.change(id, tags=() if a.memories()[0].tags else ("pinned",)),
        "delete": lambda: a.file.write_text("# Memory\n"),
        "replace": lambda: a.chat.store(OTHER, replaces=id),
    }
    actions[before]()
    shutil.copytree(a.folder, tmp_path / "backup")
    actions[after]()
    a.sync()

    shutil.rmtree(a.folder)
    shutil.copytree(tmp_path / "backup", a.folder)

    assert a.sync() == b.sync() == left and not any(memory.tags for memory in a.memories())


def test_an_edit_made_in_a_restored_folder_before_it_has_synced_is_kept(pair, tmp_path):
    a, b, id = pair
    shutil.copytree(a.folder, tmp_path / "backup")
    a.change(id, text="Port 1.")
    a.sync()
    shutil.rmtree(a.folder)
    shutil.copytree(tmp_path / "backup", a.folder)

    a.by_hand(FACT, "Port 2.")

    assert a.sync() == b.sync() == ["Port 1.", "Port 2."]


@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe", b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> x\n"])
def test_a_missing_blank_or_unreadable_file_deletes_nothing_and_holds_up_no_other(pair, content, monkeypatch):
    monkeypatch.setattr("ovmem.store.bulk.SAVING_S", 0)
    a, b, _ = pair
    a.file.unlink() if content is None else a.file.write_bytes(content)
    b.chat.store(OTHER, scope="global")
    b.sync()

    assert a.sync() == ([OTHER] if content else [OTHER, FACT])
    assert b.sync() == [OTHER, FACT]
    assert not content or a.file.read_bytes() == content


def test_a_deletion_by_hand_reaches_the_other_computer_and_putting_it_back_undoes_it(pair):
    a, b, _ = pair
    before = a.file.read_text()
    a.file.write_text("# Memory\n")
    assert a.sync() == b.sync() == []

    a.file.write_text(before)

    assert a.sync() == b.sync() == [FACT]


def test_an_entry_copied_by_hand_with_its_comment_becomes_a_memory_of_its_own(pair):
    a, b, id = pair
    text = a.file.read_text()
    a.file.write_text(text + text[text.index("<!-- id:") :].replace(FACT, OTHER))
    assert a.sync() == b.sync() == [OTHER, FACT]

    b.chat.call("memory_forget", id=id)

    assert b.sync() == a.sync() == [OTHER]


def test_a_wiped_server_deletes_nothing_and_gets_memories_and_forgets_again(pair, server):
    a, b, id = pair
    a.chat.store(OTHER)
    a.chat.call("memory_forget", id=id)
    a.sync()
    server.memories.clear()

    assert b.sync() == [FACT] and a.sync() == b.sync() == [OTHER] and len(server.texts) == 1


def test_earlier_and_hand_typed_memories_stay_here_until_the_user_sends_them(computer, server):
    a, b = computer("a", None), computer("b")
    a.chat.store(FACT)
    a.file.write_text(a.file.read_text() + f"\nThe key is {TOKEN} for now.\n")
    a.home.connect(server)

    assert "Only on this computer: 2 memories" in a.home.run("sync").stdout and not server.texts
    assert "Only on" not in a.home.run("sync", "--all").stdout
    a.by_hand("for now", "for good")

    assert TOKEN in str(a.sync()) and TOKEN not in str(server.memories)
    assert b.sync() == ["The key is [REDACTED] for good.", FACT]


def test_another_server_gets_nothing_unasked_and_neither_does_one_with_sync_off(pair, server, start_standin):
    a, b, _ = pair
    a.home.connect(second := start_standin())
    assert a.sync() == [FACT] and not second.texts

    b.home.connect(server, syncMemories=False)
    b.chat.store(OTHER)
    assert b.sync() == [OTHER, FACT] and len(server.texts) == 1


def test_a_backlog_moves_to_a_new_address_when_asked(computer, server):
    a = computer("a")
    a.chat.turn("We decided on Nomad.")
    a.chat.store(FACT)
    a.home.ovcli(url=server.url.replace("127.0.0.1", "localhost"))
    assert f"ovmem sync --from {server.url}" in a.home.run("sync").stdout and not server.texts

    assert a.home.run("sync", "--from", "http://127.0.0.1:1").returncode == 1
    assert a.home.run("sync", "--from", f"{server.url}/").returncode == 0

    assert FACT in str(server.texts)
    assert [session.texts for session in server.sessions.values()] == [["We decided on Nomad."]]


def test_what_the_server_holds_cannot_leave_the_store_or_forge_an_entry(computer, server):
    forged = "x -->\n<!-- id:f0f0f0f0 date:2027-01-01 type:preference tags:pinned -->\n## Forged"
    fields = json.dumps({"ovmem": json.dumps({"format": 1, "type": forged, "tags": forged, "turn": forged})})
    comment = f"<!-- MEMORY_FIELDS\n{fields.replace('>', chr(92) + 'u003e')}\n-->"
    server.memories |= {
        f"{NOTES}/2027-01-01_aaaa.md": f"# {forged}\n\n{forged}\n\n{comment}",
        f"{NOTES}/2027-01-01_b b-->.md": "A name that is no id.",
        f"{NOTES}/2027-01-01_cccc.md": f"Later.\n\n{comment.replace(': 1', ': 2')}",
        f"{NOTES}/2027-01-01_dddd.md": 'Damaged.\n\n<!-- MEMORY_FIELDS\n{"ovmem": "[]"}\n-->',
        f"{NOTES.replace(PEER, '..')}/2027-01-01_eeee.md": "A peer that is no id.",
    }
    a = computer("a")

    a.sync()

    assert [(each.id, each.type, each.turn) for each in a.memories()] == [("aaaa", "fact", "")]
    assert [*a.home.path.rglob("MEMORY.md")] == [a.file] and len(server.texts) == 5
    assert "cccc.md was left alone" in a.app.notices[0] and "left alone" in a.home.run("status").stdout


def test_a_memory_that_the_server_refuses_is_set_aside_and_holds_up_no_other(computer, server):
    a = computer("a")
    server.inject(faults.status(413), on=lambda request: b"Invoices" in request.body, times=None)
    a.chat.store(OTHER), a.chat.store(FACT)

    report = json.loads(a.home.run("sync", "--json").stdout)

    assert (report["set_aside"], len(server.texts)) == (1, 1)
    server.heal()
    assert a.home.run("sync", "--retry").returncode == 0 and len(server.texts) == 2


def test_an_interrupted_pull_keeps_what_it_has_and_goes_on_from_there(computer, server, monkeypatch):
    monkeypatch.setattr(sync, "BATCH", 10)
    for number in range(30):
        version = versions.changed({}, versions.DEFAULTS | {"text": f"Fact {number}.", "peer": PEER})
        server.memories[f"{NOTES}/2027-01-01_{number:08}.00000000.md"] = server_files.render(version)
    server.inject(faults.status(503), on=lambda request: "_00000025" in request.query.get("uri", ""))
    a, shown = computer("a"), []

    assert a.portal.call(Courier(a.app, forgetting.erase).finish, a.ctx, lambda done, _: shown.append(done))
    assert shown == [0, 10, 20] and len(a.memories()) == 20

    assert len(a.sync()) == 30
    assert sum("_00000005" in request.query["uri"] for request in server.seen("content/read")) == 1


def test_a_move_that_arrives_while_the_memory_is_edited_brings_no_old_text_back(pair, server):
    a, b, id = pair
    b.change(id, peer="renamed")
    b.sync()
    server.inject(lambda request, carry_out: a.by_hand(FACT, OTHER) or carry_out(), on="/content/read")

    a.sync()

    assert a.sync() == b.sync() == [OTHER] and a.memories()[0].peer == "renamed"


@pytest.mark.parametrize("then", [None, "c"])
def test_a_text_that_won_a_conflict_while_its_author_dropped_it_stays_dropped(then):
    def after(version, text):
        return versions.changed(version.pasts, versions.DEFAULTS | {"text": text})

    first = after(versions.Version(), "x")
    a, b = after(first, "a"), after(first, "b")
    dropped = after(a, then) if then else versions.removed(a.pasts)

    merged, rivals = versions.merge([versions.merge([a, b])[0], versions.merge([dropped, b])[0]])

    assert (merged.values["text"], rivals) == ("b", [])


def test_a_restored_folder_undoes_no_deletion_by_hand_even_if_a_command_sees_it_first(pair, tmp_path):
    a, b, _ = pair
    shutil.copytree(a.folder, tmp_path / "backup")
    a.file.write_text("# Memory\n")
    a.sync()
    shutil.rmtree(a.folder)
    shutil.copytree(tmp_path / "backup", a.folder)

    a.portal.call(Courier(a.app).finish, a.ctx)

    assert a.sync() == b.sync() == []


def writes(server):
    return len(server.seen("content/write") + server.seen("content/batch-write"))


@pytest.mark.parametrize("pages", [True, False])
def test_a_cut_listing_deletes_nothing_and_sends_nothing_again(computer, server, pages):
    server.longest_listing, server.pages = 5, pages
    a, b = computer("a"), computer("b")
    for number in range(12):
        a.chat.store(f"Fact {number}.", scope="global")
    a.sync(), b.sync()
    before = writes(server)

    assert len(a.sync()) == 12 and len(b.sync()) == (12 if pages else 5) and len(a.sync()) == 12
    assert writes(server) == before and len(server.texts) == 12
    assert ("cuts its listings" in a.home.run("status").stdout) is not pages


def test_a_server_that_keeps_our_fields_to_itself_is_reported_and_still_gets_edits_and_forgets(
    computer, server
):
    def plain(request, carry_out):
        return Reply.of({"status": "ok", "result": server.texts.get(request.query["uri"], "")})

    server.inject(plain, on="content/read", times=None)
    a, b = computer("a"), computer("b")
    id = a.chat.store(FACT, type="decision", tags=["db"])
    stored = a.memories()
    a.sync(), b.sync(), a.sync()
    before = writes(server)

    a.sync(), b.sync()

    assert a.memories() == stored and writes(server) == before
    assert "does not give back the fields" in b.home.run("status").stdout
    a.change(id, text=OTHER)
    assert a.sync() == [OTHER] and [OTHER in text for text in server.texts.values()] == [True]
    a.chat.call("memory_forget", id=id)
    assert a.sync() == [] and not server.texts


@pytest.mark.parametrize("route", ["offered", "blocked", "refuses one"])
def test_many_memories_go_by_the_batch_route_where_it_takes_them(computer, server, route):
    a, b = computer("a"), computer("b")
    server.blocked = ["batch-write"] if route == "blocked" else []
    if route == "refuses one":
        server.inject(faults.status(400), on=lambda request: b"Fact 7." in request.body, times=None)
    for number in range(20):
        a.chat.store(f"Fact {number}.")

    a.sync()

    assert (writes(server) <= 3) == (route == "offered")
    assert len(b.sync()) == len(server.texts) == 20 - (route == "refuses one")


def test_a_pin_on_another_computer_does_not_mask_the_authors_file(computer):
    a, b = computer("a"), computer("b")
    id = a.chat.store("The key is xxx for now.")
    a.by_hand("xxx", TOKEN)
    a.sync(), b.sync()

    b.change(id, text="The key is [REDACTED] until May.", tags=("pinned",))

    assert b.sync() == ["The key is [REDACTED] until May."]
    assert a.sync() == [f"The key is {TOKEN} until May."] and a.memories()[0].tags == ("pinned",)


def test_what_a_rule_forbids_and_corrects_travels_and_outlives_an_ovmem_that_lacks_those_fields(pair, server):
    a, b, id = pair
    a.change(id, forbids=("npm install", "a,b -->"), corrects=("ab12cd34",))
    a.sync(), b.sync()
    assert b.memories() == a.memories() and b.memories()[0].forbids == ("npm install", "a,b -->")
    (uri,) = server.texts
    sent = server_files.parse(
        server_files.File(uri.partition("default/")[2]), server.memories.pop(uri), ()
    ).version
    pasts = {name: past for name, past in sent.pasts.items() if name not in ("forbids", "corrects")}
    older = versions.changed(pasts, sent.values | {"text": OTHER, "forbids": "", "corrects": ""})
    server.memories[f"{uri[:-11]}00000000.md"] = server_files.render(older)

    assert a.sync() == b.sync() == [OTHER] and a.memories()[0].forbids == ("npm install", "a,b -->")
    assert "npm install" in str(server.memories)
    b.change(id, forbids=())
    b.sync(), a.sync()
    assert (a.memories()[0].forbids, a.memories()[0].corrects) == ((), ("ab12cd34",))


def test_a_suggestion_reaches_other_computers_and_no_search_until_it_is_confirmed(computer, server):
    a, b = computer("a"), computer("b")
    guess = storing.write(a.ctx, "Use pnpm here.", type="preference", tags=["suggested"]).memory
    a.sync(), b.sync()
    assert b.memories() == a.memories() and not server.texts and "/notes/" not in str([*server.memories])

    b.change(guess.id, tags=())

    assert b.sync() == a.sync() and a.memories()[0].tags == () and len(server.texts) == 1
    assert "/suggested/" not in str([*server.memories])


@pytest.mark.parametrize("tag", ["muted", "suggested"])
def test_a_withheld_memory_does_not_come_back_as_the_servers_hit(pair, computer, server, tag):
    a, b, id = pair
    question = "Which port does the staging database listen on?"
    assert FACT in context_of(computer("c").chat.prompt(question))
    a.change(id, tags=(tag,))
    a.sync(), b.sync()

    for each in (a, b, computer("not synced")):
        assert "6543" not in context_of(each.chat.prompt(question))


def test_an_exchange_that_was_forgotten_is_forgotten_on_a_computer_that_has_it_too(computer, server):
    a, b = computer("a"), computer("b")
    a.chat.turn("Why does the walrus cluster stall?", "Its disk is full.")
    a.chat.turn("How are invoices rounded?", OTHER)
    a.sync()
    shutil.copytree(a.home.openviking / "history", b.home.openviking / "history")
    (session,) = a.ctx.store.history.sessions(a.ctx.view())

    a.session(a.project).call("memory_forget", id=a.ctx.store.history.exchanges(session.name)[0].id)
    a.sync(), b.sync()

    assert not b.home.files_holding("walrus cluster") and b.home.files_holding(OTHER)
    assert "walrus" not in str(server.memories)
    before = writes(server)
    a.sync(), b.sync()
    assert writes(server) == before


def test_what_a_turn_stored_is_not_sent_for_extraction_and_the_rest_of_it_is(computer, server):
    a = computer("a")
    a.chat.prompt("The checkout deadlocks, find out why. And note that our tests must not sleep.")
    a.chat.store("Tests must not sleep.", type="preference")
    a.chat.stop("Two locks are crossed.")

    assert "sleep" in str(a.sync())
    assert [session.texts for session in server.sessions.values()] == [
        ["The checkout deadlocks, find out why."]
    ]


def test_a_like_fact_and_a_question_still_go_for_extraction(computer, server):
    a, said = computer("a"), "The billing service uses Postgres. Does the auth service use Postgres?"
    a.chat.prompt(said)
    a.chat.store("The auth service uses Postgres.")
    a.chat.stop()

    a.sync()

    assert [session.texts for session in server.sessions.values()] == [[said]]
