"""lock, check, extract, export and fetch."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from chatproof.cli import options
from chatproof.errors import DriftError, InputError
from chatproof.files import refuse_same_file
from chatproof.invisible import escaped
from chatproof.report.console import paint, plural, say, say_json, warn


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
    from chatproof.operations import lock_source
    from chatproof.report.diagnostics import brief, counts
    from chatproof.report.documents import finding_document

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
    from chatproof.pin.lockfile import default_path, read_lock
    from chatproof.report import changes, documents
    from chatproof.sources import Unreadable, read_models
    from chatproof.verify import against_lock

    lock = lock or default_path()
    pinned, results, errors = read_lock(lock), [], []

    def one(model: Any, source: str) -> Iterator[str]:
        comparison, reviewed = against_lock(pinned, model, template), None
        if render or not comparison.matches:
            from chatproof.report.evidence import review_lines
            from chatproof.review import review
            from chatproof.scan import Scanner

            reviewed = review(comparison, Scanner(), render)
            yield from review_lines(reviewed)
            yield from (f"not scanned: {escaped(str(error))}" for error in reviewed.errors)
        result = documents.check_document(comparison, reviewed)
        if cases and comparison.matches:
            from chatproof.cases import replay_cases

            mismatches = list(replay_cases(model.source if model.kind == "gguf" else source, pinned))
            result["cases"] = {"replayed": len(pinned.cases), "mismatches": list(map(asdict, mismatches))}
            result["status"] = "drift" if mismatches else result["status"]
            yield from (f"case {found.case}: {escaped(found.message)}" for found in mismatches)
            yield f"{len(pinned.cases) - len(mismatches)} of {plural(len(pinned.cases), 'case')} replayed the same"
        results.append(result)
        yield from changes.outcome_lines(comparison, lock, result["status"] == "match")

    for source in sources:
        for model in read_models(source):
            try:
                if isinstance(model, Unreadable):
                    raise model
                lines = list(one(model, source))
                say(() if as_json else lines)
            except InputError as error:
                errors.append(Unreadable(model.source, str(error)))
    drifted = [result for result in results if result["status"] == "drift"]
    if as_json:
        lead = next(iter(drifted or results), {})
        merged = {key: [entry for result in results for entry in result[key]] for key in ("changes", "not_compared")}
        say_json(documents.with_errors({**lead, **merged, "findings": [], "results": results}, errors))
    return options.exit_code(bool(drifted), errors)


@click.command()
@click.argument("source", type=options.PATH)
@options.output
@options.template
@options.copy
@options.force
@options.json_flag
def extract(source: str, output: str, template: str | None, copy: str | None, force: bool, as_json: bool) -> int:
    """Write a model's template to a file, byte for byte."""
    from chatproof.verify import read_one, save_template

    refuse_same_file(output, [source])
    model = read_one(source)
    saved = save_template(model, output, template, copy, force)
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
    from chatproof.verify import export_template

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
    from chatproof.operations import fetch_template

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
