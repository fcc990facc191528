"""Starts the package that lies beside this folder, with dependencies that it installs on first use."""

import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "gateway"))

from ovmem.__main__ import main
from ovmem.system import paths

main(packages=os.path.join(os.environ.get("CLAUDE_PLUGIN_DATA") or paths.data(os.environ), "runtime"))
