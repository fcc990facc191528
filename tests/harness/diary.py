"""Adds a turn to the diary of a ``Store``, as filing does."""

from ovmem.model import Message, Speaker


def write(store, session, peer, at, prompt, reply="", **options):
    """One turn, whose id is its prompt's first word."""
    turn, said = prompt.split()[0], ((Speaker.USER, prompt), (Speaker.ASSISTANT, reply))
    messages = [Message("", speaker, text, at.isoformat(), turn=turn) for speaker, text in said]
    return store.diary.add(session, peer, messages, **options)
