"""``ovmem setup``. Every question is asked, and the server is tried, before anything is changed."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import click

from ovmem.app import Context
from ovmem.cli.doctor import doctor
from ovmem.cli.importing import progress
from ovmem.cli.running import run
from ovmem.cli.server_choice import DEFAULT_URL, HOSTED_URL, Draft
from ovmem.config import Loader
from ovmem.delivery.courier import Courier
from ovmem.errors import ConfigError, Refusal, ServerError, StoreError
from ovmem.hosts import plugin
from ovmem.hosts.claude_code import past as transcripts
from ovmem.hosts.claude_code import upstream
from ovmem.hosts.claude_code.install import PLUGIN, ClaudeCode, is_our_status_line
from ovmem.hosts.opencode.install import OpenCode
from ovmem.memories.importing import Importer
from ovmem.system import paths

DELIVERY_S = 30


@dataclass
class Answers:
    """The flags. None is a question that is still open."""

    yes: bool
    claude_code: bool | None
    opencode: bool | None
    local: bool
    hosted: bool
    url: str | None
    api_key: str | None
    account: str
    user: str
    statusline: bool | None
    replace_statusline: bool
    disable_upstream: bool | None

    def settle(self, given: bool | None, question: str, *, default: bool = True) -> bool:
        if given is not None:
            return given
        return default if self.yes else click.confirm(question, default)


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Take the defaults, which keep a configured server.")
@click.option("--claude-code/--no-claude-code", default=None, help="Connect Claude Code (if it is found).")
@click.option("--opencode/--no-opencode", default=None, help="Connect OpenCode (if it is found).")
@click.option("--local", is_flag=True, help="Use no server.")
@click.option("--url", help="Use this self-hosted OpenViking server.")
@click.option("--hosted", is_flag=True, help="Use Volcengine's hosted OpenViking service.")
@click.option("--api-key", metavar="KEY", help="The server's key; - reads it from standard input.")
@click.option("--account", default="", help="For a server in trusted mode.")
@click.option("--user", default="", help="For a server in trusted mode.")
@click.option("--statusline/--no-statusline", default=None, help="Add the status line, unless there is one.")
@click.option("--replace-statusline", is_flag=True, help="Add it in place of another.")
@click.option(
    "--disable-upstream/--keep-upstream", default=None, help="Take over from OpenViking's own plugin."
)
@click.option("--uninstall", is_flag=True, help="Undo the set-up. Memories and ovcli.conf stay.")
@click.pass_context
def setup(context: click.Context, /, uninstall: bool, **flags: Any) -> None:
    """Connect Claude Code and OpenCode and, if you like, a server."""
    answers, claude, opencode = Answers(**flags), ClaudeCode(os.environ), OpenCode(os.environ)
    if answers.local + answers.hosted + bool(answers.url) > 1:
        raise click.UsageError("Give only one of --local, --url and --hosted.")
    os.environ.update(claude.variables())
    try:
        if uninstall:
            return _uninstall(claude, opencode)
        _ask_about_hosts(answers, claude, opencode)
        _connect(answers, _choose_server(answers), claude, opencode)
    except OSError as error:
        cause = f"{error.filename} cannot be changed: {error.strerror}."
        raise StoreError(cause, fix="Mend that, then run this again.") from error
    click.echo()
    context.invoke(doctor)


def _ask_about_hosts(answers: Answers, claude: ClaudeCode, opencode: OpenCode) -> None:
    if not (claude.program or opencode.program):
        click.echo("Neither claude nor opencode is on PATH. Run this again once one of them is.")
    if claude.program:
        answers.claude_code = answers.settle(answers.claude_code, "Connect Claude Code?")
    if opencode.program:
        answers.opencode = answers.settle(answers.opencode, "Connect OpenCode?")
    if not answers.claude_code:
        return
    if claude.upstream_plugins():
        question = "OpenViking's own plugin is enabled too. Disable it and take over from it?"
        answers.disable_upstream = answers.settle(answers.disable_upstream, question)
    current = claude.status_line()
    if answers.replace_statusline or is_our_status_line(current):
        answers.statusline = answers.statusline is not False
    elif not current:
        answers.statusline = answers.settle(answers.statusline, "Show memory in Claude Code's status line?")
    elif answers.statusline is not False:
        answers.statusline = answers.settle(None, f"Replace your status line ({current})?", default=False)


def _choose_server(answers: Answers) -> Draft:
    try:
        server = Loader(os.environ).load(paths.user_home(os.environ)).server
        current, is_local = server.url if server else None, not server
    except ConfigError:  # The answer may mend it; if not, the doctor names it.
        current, is_local = None, False
    if answers.api_key == "-":
        answers.api_key = sys.stdin.readline()
    if answers.hosted:
        answers.url = HOSTED_URL
    elif not (answers.local or answers.url):
        if answers.api_key or answers.account or answers.user:
            if not current:
                raise click.UsageError("Say which server that is for, with --url or --hosted.")
            answers.url = current
        elif not answers.yes:
            _ask_where(answers, current)
    while answers.url:
        draft = Draft(os.environ)
        try:
            _try_server(answers, draft, answers.url)
            return draft
        except (ConfigError, ServerError) as error:
            if answers.yes or not sys.stdin.isatty():
                raise click.ClickException(f"{error} Nothing was changed.") from None
            click.secho(str(error), fg="red")
            if isinstance(error, ServerError) and error.refusal is Refusal.NO_IDENTITY:
                answers.account, answers.user = click.prompt("Account"), click.prompt("User")
            else:
                _ask_where(answers, current)
    draft = Draft(os.environ)
    if answers.local and not is_local:
        draft.use_no_server()
    return draft


def _ask_where(answers: Answers, current: str | None) -> None:
    choices = {"keep": f"As now: on {current} too"} if current else {}
    choices |= {
        "local": "On this computer only",
        "url": "On a self-hosted OpenViking server too",
        "hosted": "On Volcengine's hosted OpenViking service too",
    }
    click.echo("Where should memories be kept?")
    for number, text in enumerate(choices.values(), 1):
        click.echo(f"  {number}. {text}")
    names, again = list(choices), "hosted" if answers.url == HOSTED_URL else "url"
    default = names.index(again) + 1 if answers.url else 1
    choice = names[click.prompt("Choice", default, type=click.IntRange(1, len(names))) - 1]
    answers.local, answers.api_key = choice == "local", None
    if choice == "url":
        answers.url = click.prompt("Its address", answers.url or current or DEFAULT_URL)
    else:
        answers.url = HOSTED_URL if choice == "hosted" else None


def _try_server(answers: Answers, draft: Draft, url: str) -> None:
    if answers.api_key is None and not answers.yes:
        hint = "keeps the saved one" if draft.is_saved_server(url) else "for none"
        answers.api_key = click.prompt(f"Its API key (Enter {hint})", "", hide_input=True, show_default=False)
    draft.use_server(url, answers.api_key or "", answers.account, answers.user)
    who = anyio.run(draft.try_out)
    _done(f"OpenViking {who.version} answers, and knows you as {who.user}.")


def _connect(answers: Answers, draft: Draft, claude: ClaudeCode, opencode: OpenCode) -> None:
    if backup := draft.save():
        _done(f"The old connection is kept in {backup}.")
    copy = plugin.copy_folder(os.environ)
    if answers.claude_code or answers.opencode:
        click.echo("Installing the plugin and its packages…")
        plugin.lay_out(copy)
    if answers.claude_code:
        plugin.prepare(claude.connect(copy), claude.plugin_data, os.environ)
        _done("Claude Code is connected, from its next session on.")
        if answers.statusline:
            claude.set_status_line(copy)
            _done("The status line shows memory.")
        if answers.disable_upstream and claude.upstream_plugins():
            claude.disable_upstream()
            _done("OpenViking's own plugin is disabled.")
    if answers.opencode:
        plugin.prepare(copy, Path(paths.data(os.environ)), os.environ)
        opencode.connect(copy)
        _done("OpenCode is connected, from its next session on.")
    if upstream.was_here(os.environ) and not claude.upstream_plugins():
        run(lambda ctx: _take_over(ctx, claude))
    if answers.claude_code and any(claude.folder.glob("projects/*/*.jsonl")):
        click.echo("To start with what Claude Code already knows, run: ovmem import --all")


async def _take_over(ctx: Context, claude: ClaudeCode) -> None:
    """Without its positions, a session of the upstream plugin's would be sent again when it is resumed."""
    importer = Importer(ctx)
    if not importer.backend:
        return
    for past in progress(transcripts.find(claude.folder), "Reading"):
        await importer.plan_transcript(past)
    taken, known = importer.take_over(), len(importer.plan.sent_before)
    if taken or known:
        _done(f"From the upstream plugin: took over {taken} unsent messages, and will not repeat {known}.")
    if importer.outage:
        click.echo("The server could not say which older sessions it has. Run this again when it is back.")
    with anyio.move_on_after(DELIVERY_S):
        await Courier(ctx.app).finish(ctx)


def _uninstall(claude: ClaudeCode, opencode: OpenCode) -> None:
    if claude.disconnect(plugin.copy_folder(os.environ)):
        _done("Claude Code's settings are restored.")
    if claude.plugin_folder():
        click.echo(
            f"The plugin was not installed by setup. To remove it, run: claude plugin uninstall {PLUGIN}"
        )
    if opencode.disconnect():
        _done("OpenCode is disconnected.")
    click.echo("Your memories, the outbox and ovcli.conf are kept.")
    plugin.remove(os.environ)  # Last: this process may be running from there.


def _done(text: str) -> None:
    click.echo(f"{click.style('✓', fg='green')} {text}")
