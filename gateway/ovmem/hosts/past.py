"""A past session whose transcript is a file."""

from functools import cached_property

from ovmem.hosts.installation import Past
from ovmem.hosts.interface import Cursor
from ovmem.hosts.json_lines import Reader


class Transcript(Past):
    def folders(self) -> set[str]:
        return {self.cwd, *filter(None, self._finished_reader.folders)}

    def memory_calls(self) -> dict[str, str]:
        return self._finished_reader.memory_calls

    @cached_property
    def _finished_reader(self) -> Reader:
        assert self.host.reader
        reader = self.host.reader(self.session.transcript)
        reader.read(Cursor())
        return reader
