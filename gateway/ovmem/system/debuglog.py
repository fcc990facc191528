"""The log of hooks and deliveries, kept only under ``debug``."""

import json
from contextlib import suppress
from datetime import UTC, datetime

from ovmem.config import Config
from ovmem.system import files
from ovmem.text.masking import mask

MAX_BYTES = 5 << 20


def log(config: Config, hook: str, stage: str, *, error: object = None, **data: object) -> None:
    if not config.settings.debug:
        return
    entry = {"ts": datetime.now(UTC).isoformat(timespec="milliseconds"), "hook": hook, "stage": stage}
    details = {"data": data} | ({"error": mask(str(error), config.secrets)} if error else {})
    path = config.debug_log_path
    with suppress(OSError):
        if files.private_file(path).stat().st_size > MAX_BYTES:
            path.replace(f"{path}.1")
        with files.private_file(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry | details) + "\n")
