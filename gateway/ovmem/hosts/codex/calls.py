"""Commands and answers from the model's own calls, which are the only sure record in Codex's older layout."""

import json
import re
from collections.abc import Iterator

from ovmem.hosts import said
from ovmem.hosts.interface import object_at, objects_at, text_at
from ovmem.hosts.json_lines import Entry
from ovmem.model import Message

_STATUS = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)", re.M)
_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.M)


class Calls:
    """Those of one turn that have not ended."""

    def __init__(self) -> None:
        self._calls: dict[str, Entry] = {}  # By id.
        self._running: dict[str, tuple[str, str]] = {}  # Each process's command, and its output so far.

    def waiting(self) -> bool:
        return bool(self._calls or self._running)

    def start(self, call: Entry) -> None:
        self._calls[call["call_id"]] = call

    def end(self, result: Entry, as_command: Message, as_answer: Message) -> Iterator[Message]:
        call = self._calls.pop(result["call_id"])
        given = json.loads(call["arguments"])
        match call["name"]:
            case "request_user_input":
                yield from said.asides(as_answer, answers=_answers(given, json.loads(result["output"])))
            case "exec_command" | "shell_command":
                command = text_at(given, "cmd") or text_at(given, "command")
                yield from self._command(as_command, result["output"], command, "")
            case "write_stdin":  # It waits on for a command that was slow.
                yield from self._command(
                    as_command, result["output"], *self._running.pop(str(given["session_id"]))
                )

    def exited(self, event: Entry, base: Message) -> Message:
        """The end of a slow command, which the model may never ask about."""
        command, _ = self._running.pop(event["process_id"])
        return said.command_result(base, command, event["aggregated_output"], failed=event["exit_code"] != 0)

    def _command(self, base: Message, result: str, command: str, earlier_output: str) -> Iterator[Message]:
        frame, _, output = result.partition("\nOutput:\n")
        if running := _RUNNING.search(frame):
            self._running[running[1]] = command, earlier_output + output
        elif status := _STATUS.search(frame):
            yield said.command_result(base, command, earlier_output + output, failed=status[1] != "0")


def verified(asked: Entry) -> said.Answer:
    """From the newer layout's event, where each chosen option is described below the question."""
    question, *described = asked["question"].split("\n")
    lines = asked["answer"].split("\n")
    return _answer(
        question, lines, [line for line in lines if any(each.startswith(line) for each in described)]
    )


def _answers(given: Entry, result: Entry) -> Iterator[said.Answer]:
    for asked in given["questions"]:
        lines = object_at(result, "answers", asked["id"]).get("answers", [])
        yield _answer(asked["question"], lines, [each["label"] for each in objects_at(asked, "options")])


def _answer(question: str, lines: list[str], options: list[str]) -> said.Answer:
    chosen, _, note = "\n".join(lines).partition("user_note: ")
    return said.Answer(question, chosen.strip(), [*options, "None of the above"], note)
