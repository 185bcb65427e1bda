"""lock, check, extract, export and fetch."""

from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import paint, plural, say, say_json, warn
from chatproof.support.errors import DriftError
from chatproof.support.invisible import escaped


def _done(as_json: bool, document: dict[str, Any], line: str, code: int = options.PASSED) -> int:
    status = paint(document["status"], "good" if code == options.PASSED else "high")
    say_json(document) if as_json else say([f"{status}: {escaped(line)}"])
    return code


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, type=options.PATH)
@options.installed
@click.option("--reviewed", is_flag=True, help="Confirm that you have reviewed the model and accept its findings.")
@click.option("--expect", metavar="DIGEST", help="Refuse unless the model is the one whose review printed this.")
@click.option("--template", metavar="NAME", help="Pin this template alone.")
@click.option(
    "--upstream", metavar="SOURCE", type=options.PATH, help="Refuse to lock unless this source or lock matches."
)
@options.upstream_template
@click.option(
    "--cases", type=options.PATH, metavar="FILE", help="Approve these requests, and record their ids (JSON Lines)."
)
@options.repeatable("--sees", "sees", "TEXT", "Let the templates see this word in a request.")
@click.option("--note", metavar="TEXT", help="A note to keep in the lock.")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="PATH",
    help="The lock to write, or a folder for them.  [default: chatproof.lock.json, or chatproof.locks/ for a fleet]",
)
@click.option("--force", is_flag=True, help="Renew a lock that exists. It keeps its note, cases and --sees.")
@options.json_flag
def lock(
    sources: tuple[str, ...], output: str | None, reviewed: bool, force: bool, as_json: bool, **choices: Any
) -> int:
    """Pin models that you have reviewed.

    With several sources or --installed, or where chatproof.locks/ exists, each new model gets a lock in that folder.
    """
    from chatproof.commands.lock import LockChoices, lock_each
    from chatproof.report.locking import locked_document, locked_lines

    if not sources and not choices["installed"]:
        raise click.UsageError("Name a SOURCE, or pass --installed.")
    try:
        results = lock_each(sources, output, LockChoices(**choices), reviewed=reviewed, force=force)
    except DriftError as error:
        message = f"no lock was written: {error}"
        return _done(as_json, {"status": "drift", "message": message}, message, options.FAILED)
    for locked in results:
        say(() if as_json else locked_lines(locked))
        for what in locked.lock.surface.unread:
            warn(what, "not pinned")
    if as_json:
        say_json(locked_document(results))
    elif not results:
        say(["Every installed model matches its lock already."])
    return options.PASSED


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=options.PATH)
@options.installed
@options.lock
@options.template
@options.render
@click.option("--cases", is_flag=True, help="Once the hashes match, replay the lock's recorded cases.")
@options.json_flag
def check(sources: tuple[str, ...], installed: bool, lock: str | None, as_json: bool, **choices: Any) -> int:
    """Fail if anything that shapes the prompt differs from the lock.

    With no SOURCE, checks every lock against the source that it records. With --installed, a model that has no
    lock fails.
    """
    from chatproof.commands.check import Checked, check_each
    from chatproof.pin.locks import Locks
    from chatproof.report.checking import check_lines, fleet_lines

    locks = Locks(lock or None, own_only=installed)
    checked, errors = [], []
    for result in check_each(sources, locks, installed=installed, **choices):
        if isinstance(result, Checked):
            checked.append(result)
            say(() if as_json else check_lines(result))
            if result.unsealed and not as_json:
                warn(result.unsealed, "note")
        else:
            errors.append(result)
    code = options.exit_code(not all(result.matches for result in checked), errors)
    if as_json:
        from chatproof.report.json_output import check_document

        say_json(check_document(checked, errors))
    elif locks.is_folder or (errors and not sources):
        say(fleet_lines(checked, errors))
    return code


@click.command()
@click.argument("source", type=options.PATH)
@options.output
@options.template
@options.copy
@options.force
@options.json_flag
def extract(source: str, output: str, template: str | None, copy: str | None, force: bool, as_json: bool) -> int:
    """Write a model's template to a file, byte for byte."""
    from chatproof.commands.extract import save_template
    from chatproof.pin.verify import read_one

    model = read_one(source)
    saved = save_template(model, output, template, copy, force)
    if saved.language == "jinja" and model.engine:
        warn(f"this is the text as {model.engine} shows it, which may differ in its newlines from the file it loaded")
    document = {"status": "extracted", **model.describe(saved), "output": output}
    line = f"template {saved.name!r} of {saved.source} to {output} (sha256 {saved.sha256[:12]})"
    return _done(as_json, document, line)


@click.command()
@options.lock
@options.output
@options.template
@options.copy
@options.force
@options.json_flag
def export(lock: str | None, output: str, as_json: bool, **settings: Any) -> int:
    """Write a pinned template to a file, for an engine's override flag."""
    from chatproof.commands.extract import export_template

    saved = export_template(lock, output, **settings)
    document = {"status": "exported", "sha256": saved.sha256, "output": output}
    return _done(as_json, document, f"template {saved.name!r} to {output} (sha256 {saved.sha256[:12]})")


@click.command()
@click.argument("repo", metavar="OWNER/REPO")
@click.option("--revision", metavar="COMMIT", required=True, help="The full 40-character commit.")
@click.option("--filename", default="chat_template.jinja", show_default=True, help="Or tokenizer_config.json.")
@options.output
@options.force
@options.json_flag
def fetch(repo: str, revision: str, filename: str, output: str, force: bool, as_json: bool) -> int:
    """Download a template file from the Hub at a fixed commit."""
    from chatproof.commands.fetch import fetch_template

    model = fetch_template(repo, output, revision=revision, filename=filename, force=force)
    document = {"status": "fetched", "repo": repo, "revision": revision, "filename": filename, "output": output}
    templates = [model.describe(template) for template in model.templates]
    line = f"{model.source} to {output} ({plural(len(templates), 'template')})"
    return _done(as_json, {**document, "templates": templates}, line)
