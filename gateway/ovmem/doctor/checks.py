"""The checks in their order, and the loop that runs them."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from ovmem.doctor import marker, memory, server, setup
from ovmem.doctor.exam import Exam, Finding, Stage
from ovmem.errors import OvmemError


class Check(NamedTuple):
    section: str
    run: Callable[[Exam], Iterator[Finding] | AsyncIterator[Finding]]
    needs: tuple[Stage, ...] = ()


CHECKS = (
    Check("Hosts", setup.connections),
    Check("Hosts", setup.launchers),
    Check("Settings", setup.files),
    Check("Settings", setup.permissions),
    Check("Settings", setup.values, ("settings",)),
    Check("Settings", setup.switches, ("settings",)),
    Check("Settings", setup.host_blocks, ("settings",)),
    Check("Settings", setup.environment),
    Check("Project", setup.peer, ("settings",)),
    Check("Project", setup.workspace, ("settings",)),
    Check("Server", server.read_log),
    Check("Server", server.reach, ("enabled",)),
    Check("Server", server.search, ("server",)),
    Check("Server", server.identity, ("search",)),
    Check("Server", server.readiness, ("search",)),
    Check("Server", server.old_peers, ("search",)),
    Check("Server", server.tools, ("search",)),
    Check("Server", server.extraction, ("search",)),
    Check("Server", server.client_keys_in_ov_conf, ("settings",)),
    Check("Server", server.rest_of_log),
    Check("Memory", memory.folders, ("enabled",)),
    Check("Memory", memory.store_and_outbox, ("folders",)),
    Check("Memory", setup.upstream_queue, ("folders",)),
    Check("Memory", memory.other_peers, ("folders",)),
    Check("Memory", memory.core, ("folders",)),
    Check("Memory", marker.round_trip, ("launcher", "folders")),
    Check("Memory", memory.latest),
)


async def examine(exam: Exam) -> AsyncIterator[tuple[str, Finding]]:
    """Each finding with its section, as soon as it is made."""
    said = set()
    for check in CHECKS:
        for finding in await _findings(check, exam) if exam.passed.issuperset(check.needs) else ():
            if finding.title not in said:
                said.add(finding.title)
                yield check.section, finding


async def _findings(check: Check, exam: Exam) -> list[Finding]:
    found: list[Finding] = []
    try:
        findings = check.run(exam)
        if isinstance(findings, Iterator):
            found.extend(findings)
        else:
            async for finding in findings:
                found.append(finding)
    except OvmemError as error:
        found.append(Finding.of(error))
    return found
