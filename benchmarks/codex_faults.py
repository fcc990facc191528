"""Count what each fault costs a Codex session, on a real server. Its hooks are fired as setup writes them."""

import sys

from benchmarks import processes, report
from benchmarks.plugins import Ours
from benchmarks.scenarios import SCENARIOS, Count, play
from ovmem.hosts.codex import hooks
from ovmem.hosts.codex.host import HOST
from tests.harness.codex import Rollout
from tests.harness.home import Home
from tests.harness.openviking import OpenViking


class InCodex(Ours):
    prefix = HOST.prefix

    def __init__(self, home: Home):
        super().__init__(home)
        self.server_command = [*self.launcher, "serve", "--host", HOST.name]
        self.hooks = {event: [group] for event, group in hooks.groups(self.launcher[0]).items()}

    def transcript(self) -> Rollout:
        return Rollout(self.home, self.project)


def main() -> int:
    rows, total = report.parser(__doc__).parse_args().rows, Count()
    processes.adopt_orphans()
    report.head("Fault", "Sent", "Lost", "Duplicated", "Out of order")
    with report.scratch_home() as folder, OpenViking(folder.path, "api_key") as server:
        for name in report.chosen(SCENARIOS, rows):
            with report.scratch_home() as home:
                total += (count := play(name, InCodex(home), server))
            report.row(name, *vars(count).values())
    return int(total != Count(total.sent))


if __name__ == "__main__":
    sys.exit(main())
