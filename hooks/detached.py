"""Hands its arguments and stdin to a launch.py that outlives the host, and exits at once.

For Windows, where an async hook ends with its host.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, os.path.join(os.path.dirname(HERE), "gateway"))

from ovmem.system import processes  # noqa: E402

processes.hand_over(
    [sys.executable, "-I", "-S", os.path.join(HERE, "launch.py"), *sys.argv[1:]], sys.stdin.buffer.read()
)
