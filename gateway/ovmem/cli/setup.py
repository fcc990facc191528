"""``ovmem setup``. Every question is asked, and the server is tried, before anything is changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import anyio
import click

from ovmem.app import Context
from ovmem.cli.doctor import doctor
from ovmem.cli.importing import carry_out, plan_import, progress
from ovmem.cli.running import done, run
from ovmem.cli.server_choice import ServerAnswers, choose_server
from ovmem.config import Loader, documents
from ovmem.delivery.courier import Courier
from ovmem.errors import ConfigError, OvmemError, StoreError
from ovmem.hosts import installation, json_files, plugin
from ovmem.hosts.installation import Answers, Installation
from ovmem.memories import forgetting
from ovmem.memories.importing import Importer
from ovmem.recall import extracted
from ovmem.system import paths
from ovmem.system.watch import Watch
from ovmem.text.plural import counted
from ovmem.tools.handlers import TOOLS

DELIVERY_S = 30
PROFILE_S = 5
IMPORT_SESSIONS, IMPORT_BYTES = 300, 200 << 20  # What setup has time for.
SUMMARY_TOKENS = 8_000


def _host_options() -> Iterator[click.Parameter]:
    for kind in installation.kinds():
        name, title = kind.host.name, kind.host.title
        flags = [f"--{name}/--no-{name}", _flag(kind)]
        yield click.Option(flags, default=None, help=f"Connect {title} (if it is found).")
        yield from kind.options


def _flag(host: Installation | type[Installation]) -> str:
    return host.host.name.replace("-", "_")


@click.command(params=list(_host_options()))
@click.option("--yes", "-y", is_flag=True, help="Take the defaults, which keep a configured server.")
@click.option("--local", is_flag=True, help="Use no server.")
@click.option("--url", help="Use this self-hosted OpenViking server.")
@click.option("--hosted", is_flag=True, help="Use Volcengine's hosted OpenViking service.")
@click.option("--api-key", metavar="KEY", help="The server's key; - reads it from standard input.")
@click.option("--account", default="", help="For a server in trusted mode.")
@click.option("--user", default="", help="For a server in trusted mode.")
@click.option(
    "--disable-upstream/--keep-upstream", default=None, help="Take over from OpenViking's own plugin."
)
@click.option(
    "--allow-tools/--no-allow-tools", default=None, help="Let the model search and store memories unasked."
)
@click.option(
    "--import/--no-import",
    "import_",
    default=None,
    help="Fill the history from past sessions. Sends nothing.",
)
@click.option(
    "--summaries/--no-summaries", default=None, help="Have a model summarise sessions. Off unless chosen."
)
@click.option("--uninstall", is_flag=True, help="Undo the set-up. Memories and ovcli.conf stay.")
@click.pass_context
def setup(context: click.Context, /, uninstall: bool, **flags: Any) -> None:
    """Connect your coding agents and, if you like, a server."""
    answers, hosts = Answers(flags), installation.every(os.environ)
    where = ServerAnswers(*(flags[field.name] for field in fields(ServerAnswers)))
    if where.local + where.hosted + bool(where.url) > 1:
        raise click.UsageError("Give only one of --local, --url and --hosted.")
    os.environ.update(installation.variables(os.environ))
    failed = _Failures()
    if uninstall:
        _uninstall(hosts, failed)
    else:
        chosen = _ask_about_hosts(answers, hosts, failed)
        summaries = _ask_about_summaries(answers, chosen)
        if backup := choose_server(where).save():
            done(f"The old connection is kept in {backup}.")
        _connect(answers, chosen, failed)
        _turn_on_summaries(summaries)
        with suppress(ConfigError):  # The doctor names it.
            run(lambda ctx: _fill(ctx, answers, [each for each in hosts if each not in failed]))
        click.echo()
        with suppress(SystemExit) if failed else nullcontext():
            context.invoke(doctor)
    if failed:
        raise click.ClickException("\n".join(failed.values()))


class _Failures(dict[Installation, str]):
    """Why each host could not be changed. The others are still served, and the reasons come last."""

    @contextmanager
    def of(self, host: Installation) -> Iterator[None]:
        try:
            yield
        except OvmemError as error:
            self[host] = f"{host.host.title}: {error}"
        except OSError as error:
            self[host] = f"{host.host.title}: {error.filename} cannot be changed: {error.strerror}."


def _ask_about_hosts(answers: Answers, hosts: list[Installation], failed: _Failures) -> list[Installation]:
    """Gives those to connect."""
    if not any(each.program for each in hosts):
        names = ", ".join(each.command for each in hosts)
        click.echo(f"None of these is on PATH: {names}. Run this again once one of them is.")
    for each in hosts:
        if each.program:
            answers.confirm(_flag(each), f"Connect {each.host.title}?")
    chosen = [each for each in hosts if answers[_flag(each)]]
    for each in chosen:
        with failed.of(each):
            if each.upstream_plugins():
                question = "OpenViking's own plugin is enabled too. Disable it and take over from it?"
                answers.confirm("disable_upstream", question)
            each.ask(answers)
            if each.unallowed(_harmless_tools()):
                answers.confirm(
                    "allow_tools", "Let the model search and store memories without asking you each time?"
                )
    chosen = [each for each in chosen if each not in failed]
    if any(map(_has_a_past, chosen)):
        answers.confirm(
            "import_", "Learn from your past sessions and your agents' notes? That sends nothing."
        )
    return chosen


def _has_a_past(host: Installation) -> bool:
    try:
        return any(host.past_sessions()) or any(host.note_files(()))
    except StoreError:  # The import names what it cannot read, and goes on.
        return True


def _harmless_tools() -> list[str]:
    """Never the server's tools: some that it calls read-only give out secrets."""
    return [*(name for name, tool in TOOLS.items() if tool.read_only), "memory_store"]


def _ask_about_summaries(answers: Answers, hosts: list[Installation]) -> dict[str, str]:
    """Gives the settings to write."""
    try:
        settings = Loader(os.environ).load(paths.user_home(os.environ)).settings
    except ConfigError:  # The doctor names it.
        return {}
    offers = {
        each: offer
        for each in hosts
        if not each.host.summary_model(settings) and (offer := each.summary_settings())
    }
    models = " and ".join(
        f"{'/'.join(offer.values())} in {each.host.title}" for each, offer in offers.items()
    )
    cost = (
        f"at most {settings.summary_calls_per_day} calls a day, each of up to about {SUMMARY_TOKENS:,} tokens"
    )
    question = f"Summarise sessions with {models}? That uses your own quota: {cost}."
    if answers["summaries"] and not (offers or any(each.host.summary_model(settings) for each in hosts)):
        raise click.UsageError(
            "No host that is being connected names a model for --summaries. See docs/settings.md."
        )
    if not (offers and answers.confirm("summaries", question, default=False)):
        return {}
    return {key: value for offer in offers.values() for key, value in offer.items()}


def _turn_on_summaries(settings: dict[str, str]) -> None:
    if settings:
        conf = documents.read_confs(os.environ, Watch()).cli
        with json_files.editing(Path(conf.path)) as content:
            content["plugin"] = conf.block("plugin") | settings
        done(f"Sessions are summarised. To stop that, take {', '.join(settings)} out of {conf.path}.")


def _connect(answers: Answers, hosts: list[Installation], failed: _Failures) -> None:
    copy = plugin.copy_folder(os.environ)
    if hosts:
        click.echo("Installing the plugin and its packages…")
        plugin.lay_out(copy)
    for each in hosts:
        with failed.of(each):
            steps = list(each.connect(copy, answers))
            if launcher := each.launcher(Path(paths.user_home(os.environ))):
                launcher.prepare(os.environ)
            for text in steps:
                done(text)
            if answers["allow_tools"] and (tools := each.unallowed(_harmless_tools())):
                each.allow(tools)
                done(f"{each.host.title} no longer asks before {', '.join(tools)}.")
            if answers["disable_upstream"] and each.upstream_plugins():
                each.disable_upstream()
                done(f"OpenViking's own plugin for {each.host.title} is disabled.")


async def _fill(ctx: Context, answers: Answers, hosts: list[Installation]) -> None:
    """Give the first session something to recall."""
    courier = Courier(ctx.app, forgetting.erase)
    with anyio.move_on_after(DELIVERY_S):  # Before the import, which would store the same rules again.
        await courier.finish_sync(ctx)
    if courier.tally.received:
        done(f"Took in {counted(courier.tally.received, 'memory')} from your other computers.")
    if any(each.upstream_was_here() and not each.upstream_plugins() for each in hosts):
        await _take_over(ctx)
    if answers["import_"]:
        importer = Importer(ctx, send=False)
        left = importer.keep_newest(IMPORT_SESSIONS, IMPORT_BYTES)
        await plan_import(importer)
        for line in (await carry_out(ctx, importer)).splitlines():
            done(line)
        if left:
            click.echo(
                f"That was the newest. For {counted(left, 'older session')}, run: ovmem import --all --local"
            )
    with anyio.move_on_after(PROFILE_S):
        await extracted.refresh(ctx)


async def _take_over(ctx: Context) -> None:
    """Without its positions, a session of the upstream plugin's would be sent again when it is resumed."""
    importer = Importer(ctx, send=True)
    if not importer.backend:
        return
    for past in progress(importer.past_sessions, "Reading"):
        await importer.plan_session(past)
    taken, known = importer.take_over(), len(importer.plan.sent_before)
    if taken or known:
        done(f"From the upstream plugin: took over {taken} unsent messages, and will not repeat {known}.")
    if importer.outage:
        click.echo("The server could not say which older sessions it has. Run this again when it is back.")
    with anyio.move_on_after(DELIVERY_S):
        await Courier(ctx.app).finish(ctx)


def _uninstall(hosts: list[Installation], failed: _Failures) -> None:
    for each in hosts:
        with failed.of(each):
            for text in each.disconnect(plugin.copy_folder(os.environ)):
                done(text)
    click.echo("Your memories, the outbox and ovcli.conf are kept.")
    if not failed:  # Or a host that still has our hooks would find nothing to start.
        plugin.remove(os.environ)  # Last: this process may be running from there.
