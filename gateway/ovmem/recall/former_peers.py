"""Peers that the upstream plugin, up to 0.4.4, made from the path of the folder where a session ran.

Such an id is the path with a dash for every other character, so ``shop/api`` and ``shop-api`` share one.
It is certainly this project's when the folders of this computer that give it are all in this project.
"""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.config import checkout
from ovmem.config.ids import dashed
from ovmem.model import View
from ovmem.openviking.backend import Backend
from ovmem.system import paths, state
from ovmem.system.watch import Watch

_PATH_BASED = re.compile(r"-|[A-Za-z]--")


class Whose(Enum):
    OURS = "ours"
    PERHAPS = "perhaps"  # Another computer's path, or one that is gone.
    SHARED = "shared"  # Folders inside and outside this project give it.
    OTHERS = "others"


class FormerPeers(NamedTuple):
    certain: list[str]
    likely: list[str]


def widened(backend: Backend, view: View) -> View:
    """``view`` with the certain ones, as ``refresh`` last found them."""
    certain = state.read(backend.env, _name(backend, view.peers[0])).get("certain") if view.peers else None
    return replace(view, peers=tuple(dict.fromkeys((*view.peers, *certain)))) if certain else view


async def refresh(ctx: Context, backend: Backend) -> FormerPeers:
    project = ctx.project
    # Under another rule, a subfolder or a second clone may be meant as a project of its own.
    if not (project.peer and project.root) or ctx.settings.peer_source != "git":
        return FormerPeers([], [])
    peers = [peer for peer in await backend.api.peers() if _PATH_BASED.match(peer) and peer != project.peer]
    whose = await run_sync(_judge, peers, project.root, paths.user_home(backend.env))
    name = _name(backend, project.peer)
    before = state.read(backend.env, name).get("certain", [])
    # One that was certain stays so when its folder is removed.
    certain = [
        peer
        for peer in peers
        if whose[peer] is Whose.OURS or (whose[peer] is Whose.PERHAPS and peer in before)
    ]
    if certain != before:
        state.write(backend.env, name, {"certain": certain})
    likely = (peer for peer in peers if whose[peer] in (Whose.PERHAPS, Whose.SHARED))
    return FormerPeers(certain, [peer for peer in likely if peer not in (*certain, *project.previous_peers)])


def _judge(peers: list[str], root: str, user_home: str) -> dict[str, Whose]:
    here = checkout.find(root, user_home, Watch())
    names = {os.path.basename(root), os.path.basename(here.main_root), here.remote.rpartition("/")[2]}
    dashed_names = [f"-{dashed(name).lower()}-" for name in names if name]

    def is_ours(folder: str) -> bool:
        there = checkout.find(folder, user_home, Watch())
        both_whole = here.git_root == here.root and there.git_root == there.root != ""
        return there.root == here.root or (both_whole and there.identity == here.identity)

    def whose(peer: str) -> Whose:
        # What follows the project's name, wherever that stands in the id. Other folders are not opened.
        rests = [
            peer[found.end() - 1 :]
            for name in dashed_names
            for found in re.finditer(re.escape(name), f"{peer.lower()}-")
        ]
        if not rests:
            return Whose.OTHERS
        anchor = f"{peer[0]}:\\" if os.name == "nt" and peer[0] != "-" else os.sep
        if ours := list(map(is_ours, _folders_giving(peer, anchor))):
            return Whose.OURS if all(ours) else Whose.SHARED if any(ours) else Whose.OTHERS
        fits = any(not rest or any(_folders_giving(dashed(root) + rest, root)) for rest in rests)
        return Whose.PERHAPS if fits or peer.startswith(f"{dashed(root)}-") else Whose.OTHERS

    return {peer: whose(peer) for peer in peers}


def _folders_giving(peer: str, folder: str) -> Iterator[str]:
    """The folders under ``folder`` whose path gives this id."""
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder)
    for path in (os.path.join(folder, name) for name in names):
        if dashed(path) == peer and os.path.isdir(path):
            yield path
        elif peer.startswith(f"{dashed(path)}-"):
            yield from _folders_giving(peer, path)


def _name(backend: Backend, peer: str) -> str:
    return f"former-peers-{zlib.crc32(f'{backend.server.url} {peer}'.encode()):08x}"
