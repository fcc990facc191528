"""Whether each host can start ovmem, and whether the settings and the project are what the user means."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ovmem import __version__
from ovmem.config import ConfigWarning, WarningKind, ids
from ovmem.config.checkout import PRIVATE_FILE, TEAM_FILE
from ovmem.config.layers import DEFAULT
from ovmem.config.settings import DECLARED
from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import OvmemError
from ovmem.hosts import installation, plugin
from ovmem.hosts.installation import RUN_SETUP
from ovmem.system import paths, processes
from ovmem.system.network import CA_VARIABLES
from ovmem.text.masking import mask
from ovmem.text.plural import counted

# Whatever a launcher would download, it must not under --offline.
NO_DOWNLOADS = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


def connections(exam: Exam) -> Iterator[Finding]:
    cwd, every = Path(exam.app.cwd), installation.every(exam.app.env)
    unconnected: list[str] = []
    absent: list[str] = []
    for each in every:
        try:
            if not each.is_connected():
                (unconnected if each.program else absent).append(each.host.title)
                continue
            yield from each.examine(cwd)
            if (launcher := each.launcher(cwd)) and launcher not in exam.launchers:
                exam.launchers.append(launcher)
        except OvmemError as error:  # One host's broken file hides nothing of the others.
            yield Finding.of(error)
    in_use = len(unconnected) + len(absent) < len(every)
    for title in unconnected:
        yield Finding("info" if in_use else "warn", f"{title} does not have the ovmem plugin.", fix=RUN_SETUP)
    if len(absent) == len(every):
        yield Finding("info", "No agent host is installed.", f"ovmem works with {', '.join(absent)}.")


def launchers(exam: Exam) -> Iterator[Finding]:
    env = {**exam.app.env, **(NO_DOWNLOADS if exam.offline else {})}
    for launcher in exam.launchers:
        try:
            launcher.try_out(env)
        except plugin.NoPackagesError:
            if not exam.offline:
                raise
            yield Finding("info", "The plugin's packages are not installed yet; its next start does that.")
            return
        if launcher.folder == plugin.copy_folder(env) and plugin.outdated(launcher.folder):
            title = f"The plugin in {launcher.folder} differs from this ovmem ({__version__})."
            yield Finding("warn", title, fix=RUN_SETUP)
    exam.passed.add("launcher")
    if not processes.find("uv", env.get("PATH", "")):
        detail = "Packages are installed with pip, which is slower. See https://docs.astral.sh/uv/"
        yield Finding("info", "uv is not on PATH.", detail)


def upstream_queue(exam: Exam) -> Iterator[Finding]:
    left = sum(len(each.upstream_queue()) for each in installation.every(exam.app.env))
    if left and exam.context.backend_in_use:
        yield Finding("warn", f"The upstream plugin left {counted(left, 'write')} unsent.", fix=RUN_SETUP)


def files(exam: Exam) -> Iterator[Finding]:
    in_use = exam.config.files
    exam.passed.add("settings")
    yield Finding(
        "ok",
        "The settings can be read." if in_use else "No settings file: the defaults apply.",
        "\n".join(in_use),
    )


def permissions(exam: Exam) -> Iterator[Finding]:
    for path in (paths.cli_conf(exam.app.env), paths.server_conf(exam.app.env)):
        if os.name == "posix" and os.path.isfile(path) and os.stat(path).st_mode & 0o044:
            fix = f"Run: chmod 600 {shlex.quote(path)}"
            yield Finding("warn", f"{path} is readable by others.", "That file is where keys are kept.", fix)


def values(exam: Exam) -> Iterator[Finding]:
    config = exam.config
    yield from map(_of_warning, config.warnings)
    changed = [
        f"{DECLARED[name].key} = {json.dumps(getattr(config.settings, name), ensure_ascii=False)} ({source})"
        for name, source in config.sources.items()
        if source != DEFAULT
    ]
    if changed:
        yield Finding("info", "Settings that are set:", mask("\n".join(changed), config.secrets))


def switches(exam: Exam) -> Iterator[Finding]:
    settings, sources = exam.config.settings, exam.config.sources
    if not settings.enabled:
        yield Finding("warn", f"Memory is switched off in {sources['enabled']}.", fix="Remove that setting.")
        return
    exam.passed.add("enabled")
    if exam.config.doubt:
        yield Finding(
            "fail", "Turns are held, since the settings do not say what may be kept.", fix=exam.config.doubt
        )
    if exam.config.bypassed("", exam.app.cwd):
        name = "bypass_session" if settings.bypass_session else "bypass_session_patterns"
        fix = f"If that is not meant, change {DECLARED[name].key} in {sources[name]}."
        yield Finding("warn", "This folder is bypassed: nothing is recalled or captured here.", fix=fix)
    for name, job in (("auto_recall", "Recall for each prompt"), ("auto_capture", "Capture")):
        if not getattr(settings, name):
            # The user knows of their own switches, but perhaps not of the one in a cloned repository.
            theirs = sources[name] in exam.config.workspace_files[2:]
            fix = f"To turn it on for yourself, set it in {PRIVATE_FILE}." if theirs else ""
            yield Finding("warn" if theirs else "info", f"{job} is switched off in {sources[name]}.", fix=fix)


def host_blocks(exam: Exam) -> Iterator[Finding]:
    """What a host's own block in ovcli.conf changes."""
    for each in installation.every(exam.app.env):
        config, title = exam.app.context(host=each.host.name).config, each.host.title
        for warning in config.warnings:
            if warning not in exam.config.warnings:
                yield _of_warning(warning)
        if exam.config.settings.enabled and not config.settings.enabled:
            yield Finding("info", f"Memory is switched off for {title} in {config.sources['enabled']}.")


def environment(exam: Exam) -> Iterator[Finding]:
    """Names only: a proxy's address may hold a password."""
    env = exam.app.env
    if network := [name for name in env if name.upper() in (*PROXY_VARIABLES, *CA_VARIABLES) and env[name]]:
        yield Finding("info", "Proxy and certificate variables are honoured.", ", ".join(sorted(network)))
    for each in installation.every(env):
        if given := each.variables():
            yield Finding(
                "info", f"{each.host.title}'s settings set variables, for it alone.", ", ".join(given)
            )


def peer(exam: Exam) -> Iterator[Finding]:
    config, project = exam.config, exam.config.project
    own_id = json.dumps({"version": 1, "peer": {"id": project.peer or "my-project"}})
    source = config.sources["peer_id"]
    if not project.peer:
        fix = f"To give it memory of its own, put {own_id} in {TEAM_FILE}."
        yield Finding("info", "This folder has no peer, so its memories are the user's.", project.why, fix)
    elif config.settings.peer_id and source not in config.workspace_files and project.root:
        fix = (
            f"Run: unset {source}"
            if source.startswith("OPENVIKING_")
            else f"Remove the peer id from {source}."
        )
        yield Finding("warn", f"Every project shares the peer {project.peer}.", f"It is {project.why}.", fix)
    else:
        by_path = project.root and project.peer == ids.from_path(project.root)
        fix = f"To share its memories with other computers, put {own_id} in {TEAM_FILE}." if by_path else ""
        yield Finding("ok", f"The peer is {project.peer}.", project.why, fix)
    if project.previous_peers:
        yield Finding("info", "Recall also reads the previous peer.", ", ".join(project.previous_peers))


def workspace(exam: Exam) -> Iterator[Finding]:
    config, root = exam.config, exam.config.project.root
    if not root:
        return
    layers = (path if path in config.files else f"{path} (not in use)" for path in config.workspace_files)
    yield Finding("info", f"The workspace is {root}.", "\n".join(layers))
    for change in config.changes:
        if not change.held:
            yield Finding("info", f"{change.source} may {change.what}.")
    ignore = Path(root, ".gitignore")
    if Path(root, TEAM_FILE).exists() and ignore.is_file():
        rules = ignore.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        if any(rule.strip().strip("/") == ".openviking" for rule in rules):
            yield Finding(
                "warn", f"{ignore} hides {TEAM_FILE} from the team.", fix=f"Ignore only {PRIVATE_FILE}."
            )


def _of_warning(warning: ConfigWarning) -> Finding:
    return Finding(
        "info" if warning.kind is WarningKind.NO_EFFECT else "warn", warning.cause, fix=warning.fix
    )
