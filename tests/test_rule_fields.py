"""The optional fields of a memory: the commands that it forbids and the exchanges that it corrects."""

from dataclasses import replace

from hypothesis import example, given
from hypothesis import strategies as st

from ovmem.model import Entry
from ovmem.store.layout import MarkdownFile, checked, rendered


@given(st.lists(st.text(st.characters(codec="utf-8"))))
@example(["git push --force", "a --> b, c tags:x", "echo 100% + 1\nls", "删除"])
def test_any_text_of_a_forbidden_command_survives_the_file(commands):
    rule = Entry("0a1b2c3d", "", "Never.", "store", "MEMORY.md", date="2026-12-01", tags=("a b",))
    rule = checked(replace(rule, forbids=tuple(commands), corrects=("x1", "x2")))

    [(_, read)] = MarkdownFile("MEMORY.md", "").scan(rendered(rule).encode())

    assert read == rule


def test_a_memory_without_them_is_written_as_before():
    memory = Entry("0a1b2c3d", "Tabs", "Use tabs.", "store", "MEMORY.md", date="2026-12-01")

    assert rendered(memory).startswith("<!-- id:0a1b2c3d date:2026-12-01 type:fact tags: -->\n")
