"""Whether each host loads ovmem, and whether what it loads can start."""

from collections.abc import Iterator
from pathlib import Path

from ovmem import __version__
from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import OvmemError
from ovmem.hosts import installation, plugin
from ovmem.hosts.installation import RUN_SETUP
from ovmem.system import processes
from ovmem.text.plural import counted

# Whatever a launcher would download, it must not under --offline.
NO_DOWNLOADS = {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}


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
