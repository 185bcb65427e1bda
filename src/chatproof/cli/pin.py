"""lock, check, extract, export and fetch."""

from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import paint, plural, say, say_json, warn
from chatproof.support.errors import DriftError
from chatproof.support.invisible import escaped


def _done(as_json: bool, document: dict[str, Any], line: str) -> int:
    say_json(document) if as_json else say([f"{paint(document['status'], 'good')}: {escaped(line)}"])
    return options.PASSED


@click.command()
@click.argument("source", type=options.PATH)
@click.option("--reviewed", is_flag=True, help="Confirm that you have reviewed the model and accept its findings.")
@click.option("--template", metavar="NAME", help="Pin this template alone.")
@click.option("--upstream", metavar="SOURCE", type=options.PATH, help="Refuse to lock unless this source matches.")
@options.upstream_template
@click.option("--cases", type=options.PATH, metavar="FILE", help="Record the token ids of these requests (JSON Lines).")
@click.option("--note", metavar="TEXT", help="A note to keep in the lock.")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="FILE",
    default="chatproof.lock.json",
    show_default=True,
    help="The lock to write.",
)
@options.force
@options.json_flag
def lock(source: str, output: str, as_json: bool, **settings: Any) -> int:
    """Pin a model that you have reviewed."""
    from chatproof.commands.lock import lock_source
    from chatproof.report.diagnostics import brief, counts
    from chatproof.report.json_output import finding_document

    try:
        report = lock_source(source, output, **settings)
    except DriftError as error:
        message = f"no lock was written: {error}"
        say_json({"status": "drift", "message": message}) if as_json else say(
            [f"{paint('drift', 'high')}: {escaped(message)}"]
        )
        return options.FAILED
    first, findings = report.templates[0], report.findings
    if not as_json:
        say(line for finding in findings if finding.severity != "info" for line in brief(finding))
    for what in first.model.unread:
        warn(what, "not pinned")
    document = {"status": "locked", **first.model.describe(first.template), "output": output}
    pinned = f"{plural(len(report.templates), 'template')}, sha256 {first.template.sha256[:12]}"
    accepted = f"; accepted {counts(findings)}" if findings else ""
    summary = f"{first.model.source} in {output} ({pinned}{accepted})"
    return _done(as_json, {**document, "findings": list(map(finding_document, findings))}, summary)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@options.lock
@options.template
@options.render
@click.option("--cases", is_flag=True, help="Once the hashes match, replay the lock's recorded cases.")
@options.json_flag
def check(
    sources: tuple[str, ...], lock: str | None, template: str | None, render: bool, cases: bool, as_json: bool
) -> int:
    """Fail if anything that shapes the prompt differs from the lock."""
    from chatproof.commands.check import Checked, check_each
    from chatproof.pin.lockfile import default_path, read_lock
    from chatproof.report.changes import check_lines
    from chatproof.report.json_output import check_document

    lock = lock or default_path()
    checked, errors = [], []
    for result in check_each(sources, read_lock(lock), template=template, render=render, cases=cases):
        if isinstance(result, Checked):
            checked.append(result)
            say(() if as_json else check_lines(result, lock))
        else:
            errors.append(result)
    if as_json:
        say_json(check_document(checked, errors))
    return options.exit_code(not all(result.matches for result in checked), errors)


@click.command()
@click.argument("source", type=options.PATH)
@options.output
@options.template
@options.copy
@options.force
@options.json_flag
def extract(source: str, output: str, template: str | None, copy: str | None, force: bool, as_json: bool) -> int:
    """Write a model's template to a file, byte for byte."""
    from chatproof.commands import extract

    model, saved = extract.extract(source, output, template=template, copy=copy, force=force)
    if saved.language == "jinja" and model.engine:
        warn(f"this is the text as {model.engine} shows it, which may differ in its newlines from the file it loaded")
    document = {"status": "extracted", **model.describe(saved), "output": output}
    return _done(
        as_json,
        document,
        f"template {saved.name!r} of {saved.source} to {output} (sha256 {saved.sha256[:12]})",
    )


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
    document = {
        "status": "fetched",
        "repo": repo,
        "revision": revision,
        "filename": filename,
        "output": output,
    }
    templates = [model.describe(template) for template in model.templates]
    return _done(
        as_json,
        {**document, "templates": templates},
        f"{model.source} to {output} ({plural(len(templates), 'template')})",
    )
