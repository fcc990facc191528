"""``ovmem workspace merge`` on the real server."""

import json
import uuid

import pytest

pytestmark = pytest.mark.real


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_a_merge_moves_what_the_server_holds_and_keeps_both_texts(home, shared_openviking, version):
    home.connect(openviking := shared_openviking("api_key", version))
    names = [f"shop{uuid.uuid4().hex[:8]}" for _ in range(2)]
    (old, new), (first, second) = (f"example.com-acme-{name}" for name in names), map(home.project, names)
    home.run("store", "Invoices round half to even.", cwd=first)
    openviking.add_memory("We deploy with Nomad.", peer=old)
    for peer, text in ((old, "The user prefers tabs."), (new, "The user prefers short commits.")):
        uri = f"{openviking.memory_folder(peer)}/preferences/user/style.md"
        openviking.api(
            "POST", "content/write", json={"uri": uri, "content": text, "mode": "create", "wait": True}
        )

    done, again = (home.run("workspace", "merge", old, "--json", cwd=second) for _ in range(2))

    assert (json.loads(done.stdout)["memories"], json.loads(done.stdout)["extracted"]) == (1, 2), done
    assert (again.returncode, json.loads(again.stdout)["extracted"]) == (0, 0)
    for query, text in (
        ("How do we deploy?", "Nomad"),
        ("tabs or spaces", "tabs"),
        ("commit style", "short"),
    ):
        assert text in home.run("recall", query, cwd=second).stdout
        assert text not in home.run("recall", query, cwd=first).stdout
    held = {
        peer: json.dumps(openviking.api("GET", "fs/tree", params={"uri": openviking.memory_folder(peer)}))
        for peer in (old, new)
    }
    id = json.loads(home.run("list", "--json", cwd=second).stdout)["memories"][0]["id"]
    assert (id in held[old], id in held[new]) == (False, True)
