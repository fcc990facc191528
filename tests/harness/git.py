"""Real git, with none of this computer's settings.

::

    git(clone, "pull")
    commit(clone)
"""

import os
import subprocess

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
SETTINGS = ("user.name=t", "user.email=t@example.com", "init.defaultBranch=main", "pull.rebase=false")


def git(folder, *arguments, check=True) -> str:
    command = ["git", *(part for each in SETTINGS for part in ("-c", each)), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, encoding="utf-8")
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout


def commit(folder) -> None:
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", "Change")
