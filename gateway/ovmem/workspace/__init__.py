"""Which project a folder belongs to: its checkout, its peer id, and what this computer knows of both."""

from ovmem.workspace.project import Project

__all__ = ["Project"]
