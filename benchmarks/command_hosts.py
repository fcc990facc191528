"""Time the hook command of Gemini CLI and Copilot CLI beside upstream's, or count what faults cost them."""

import json
import sys
from functools import partial

from benchmarks import past, processes, report
from benchmarks.plugins import Ours, Upstream
from benchmarks.scenarios import SCENARIOS, Count, play
from benchmarks.speed import ROWS, Homes, medians
from ovmem.hosts import registry
from tests.harness.command_logs import CopilotLog, GeminiLog, context_of
from tests.harness.home import Home
from tests.harness.openviking import OpenViking

MUST = 2
EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd")
NOT_APPLICABLE = ("A fork", "gemini")


class InHost(Ours):
    """ovmem as such a host runs it: the server and each hook's shell are children of this process."""

    def __init__(self, log: type[GeminiLog | CopilotLog], home: Home):
        super().__init__(home)
        host, self._log, self.prefix = registry.named(log.host), log, log.prefix
        self.server_command = self.command(host.server_entry(self.launcher))
        hook = {"type": "command", "command": "bash", "args": ["-c", host.bash(self.root / "hooks/ovmem")]}
        self.hooks = {event: [{"hooks": [hook]}] for event in EVENTS}

    def transcript(self):
        return self._log(self.home, self.project)

    def run(self, command: list[str], payload: dict) -> str:
        own = self._log.spelt(payload)
        answer = json.loads(super().run(command, own).strip().rpartition("\n")[2] or "{}")
        return json.dumps({"hookSpecificOutput": {"additionalContext": context_of(answer)}})


IN_HOST = {log.host: partial(InHost, log) for log in (GeminiLog, CopilotLog)}


def speed() -> bool:
    report.head("", "Upstream", *(title for name in IN_HOST for title in (name, "Ratio")))
    ratios = []
    with report.scratch_home() as scratch:
        homes = Homes(scratch.path, past.made_up())
        for name in ("Prompt hook", "Stop, as the host waits"):
            theirs, *ours = medians(ROWS[name], [Upstream, *IN_HOST.values()], homes)
            ratios.append(theirs / max(ours))
            cells = (cell for figure in ours for cell in (figure, f"{report.figure(theirs / figure)}x"))
            report.row(f"{name}, ms", theirs, *cells)
    return ratios[0] >= MUST


def faults(rows: list[str]) -> bool:
    report.head("Fault", "Host", "Sent", "Lost", "Duplicated", "Out of order")
    clean = True
    with report.scratch_home() as folder, OpenViking(folder.path, "api_key") as server:
        for name in report.chosen(SCENARIOS, rows):
            for host, plugin in IN_HOST.items():
                if (name, host) == NOT_APPLICABLE:
                    continue
                with report.scratch_home() as home:
                    count = play(name, plugin(home), server)
                report.row(name, host, *vars(count).values())
                clean &= count == Count(count.sent)
    return clean


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("--faults", action="store_true", help="count on a real server, and time nothing")
    options = parser.parse_args()
    processes.adopt_orphans()
    return 0 if (faults(options.rows) if options.faults else speed()) else 1


if __name__ == "__main__":
    sys.exit(main())
