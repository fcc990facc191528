@echo off
rem Runs ovmem from this folder, on any Python 3.11 or later, which is looked up once and remembered.
rem cmd prefers a program in the current folder, so every program here is started by its full path.
setlocal EnableExtensions DisableDelayedExpansion
set "ovmem_here=%~dp0"
set "ovmem_data=%USERPROFILE%\.openviking\ovmem"
if defined OPENVIKING_HOME set "ovmem_data=%OPENVIKING_HOME%\ovmem"
if defined CLAUDE_PLUGIN_DATA set "ovmem_data=%CLAUDE_PLUGIN_DATA%"
if "%ovmem_data:~0,1%"=="~" set "ovmem_data=%USERPROFILE%%ovmem_data:~1%"
set "ovmem_data=%ovmem_data:/=\%"
rem A relative path would lie in the project.
if not "%ovmem_data:~1,2%"==":\" if not "%ovmem_data:~0,2%"=="\\" set "ovmem_data=%USERPROFILE%\.openviking\ovmem"
set "ovmem_runtime=%ovmem_data%\runtime"

call :recall
if not exist "%ovmem_runtime%\python.checked" goto look
if exist "%ovmem_python%" goto run

:look
rem From the system's folder, so that no project's .python-version, .venv or uv.toml has a say.
pushd "%SystemRoot%"
set "VIRTUAL_ENV="
set "ovmem_ideal="
call :try && goto found
set "ovmem_ideal=--ideal"
call :try_on_path python.exe && goto found
set "ovmem_ideal="
call :try_on_path py.exe && goto found
call :try_on_path python.exe && goto found
call :try_on_path python3.exe && goto found
call :try_uv && goto found
popd

:missing
echo ovmem needs uv (https://docs.astral.sh/uv/) or Python 3.11 or later on PATH.>&2
if "%~1"=="hook" exit /b 0
exit /b 1

:found
popd
set "ovmem_tried=%ovmem_python%"
call :recall
if not exist "%ovmem_python%" set "ovmem_python=%ovmem_tried%"
if not exist "%ovmem_python%" goto missing

:run
"%ovmem_python%" -I -S "%ovmem_here%launch.py" %*
set "ovmem_status=%errorlevel%"
rem The Python may be the cause, so the next start checks it.
if not "%ovmem_status%"=="0" del "%ovmem_runtime%\python.checked" >nul 2>nul
if "%~1"=="hook" exit /b 0
exit /b %ovmem_status%

:recall
set "ovmem_python=|"
if exist "%ovmem_runtime%\python.txt" set /p ovmem_python=<"%ovmem_runtime%\python.txt"
if "%ovmem_python:~0,1%"=="~" set "ovmem_python=%USERPROFILE%%ovmem_python:~1%"
if not "%ovmem_python:~1,2%"==":\" if not "%ovmem_python:~0,2%"=="\\" set "ovmem_python=|"
exit /b 0

:try_on_path
set "ovmem_python=%~$PATH:1"
:try
if not exist "%ovmem_python%" exit /b 1
"%ovmem_python%" -I "%ovmem_here%interpreter.py" "%ovmem_runtime%" %ovmem_ideal% <nul >nul 2>nul
exit /b %errorlevel%

:try_uv
for %%P in (uv.exe) do set "ovmem_uv=%%~$PATH:P"
if not exist "%ovmem_uv%" exit /b 1
set "ovmem_python="
"%ovmem_uv%" run -q --no-config --no-project --no-python-downloads --python ">=3.11" python -I "%ovmem_here%interpreter.py" "%ovmem_runtime%" <nul >nul 2>nul && exit /b 0
"%ovmem_uv%" run -q --no-config --no-project --python 3.13 python -I "%ovmem_here%interpreter.py" "%ovmem_runtime%" <nul >nul 2>nul
exit /b %errorlevel%
