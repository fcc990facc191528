"""Looks at the product's file locks."""

from ovmem.system import locks


def is_free(path):
    with locks.held(path, 0) as ours:
        return ours
