"""Rules and the briefing with the real Claude Code. What counts is what the model was sent."""

import json

import pytest

pytestmark = pytest.mark.real

RULE = "we use pnpm here, never npm"


def test_a_correction_reaches_the_next_session_until_a_later_one_replaces_it(claude, home, project):
    claude.ask(f"no, {RULE}", cwd=project)

    sent = claude.ask("add date-fns", cwd=project)

    assert "standing rules" in sent and json.dumps(f'"{RULE}"')[1:-1] in sent
    assert "pnpm" not in claude.ask("add date-fns", cwd=home.project("blog"))

    claude.ask("from now on use bun", cwd=project)

    rules = claude.ask("add zod", cwd=project).partition("standing rules")[2].partition("Earlier sessions")[0]
    assert "use bun" in rules and "pnpm" not in rules
    assert claude.hook_errors == []


def test_unfinished_work_outlasts_three_scripted_runs(claude, project):
    write = {"tool": "Write", "input": {"file_path": str(project / "importer.py"), "content": "pass\n"}}
    claude.api.scripts["work"] = [
        write,
        {"text": "It reads both formats. Still to do: empty cells crash it."},
    ]
    claude.ask("Write the importer. [[work]]", "--permission-mode", "acceptEdits", cwd=project)
    for number in range(3):
        claude.ask(f"Print the number {number}.", cwd=project)

    sent = claude.ask("where were we", cwd=project)

    assert "Unfinished on" in sent and "empty cells crash it" in sent
