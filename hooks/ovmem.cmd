@echo off
uv run -q --no-config --no-project --python ">=3.11" python -I -S "%~dp0launch.py" %*
