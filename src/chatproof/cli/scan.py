"""scan, probe and diff."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from chatproof.cli import options
from chatproof.report.console import Progress, warn

if TYPE_CHECKING:
    from chatproof.commands.scan import ScanReport


def _scan(
    sources: tuple[str, ...],
    template: str | None,
    lock: str | None = None,
    installed: bool = False,
    changed: bool = False,
) -> ScanReport:
    from chatproof.commands.scan import scan_changed, scan_models
    from chatproof.pin.locks import Locks
    from chatproof.scan.scanner import Scanner
    from chatproof.sources import NoTemplate, read_models
    from chatproof.sources.installed import installed_sources

    if changed and sources:
        return scan_changed(sources, template, lock or None)
    found = installed_sources() if installed else []
    if not sources and not found:
        raise click.UsageError("No model is installed." if installed else "Name a SOURCE, or pass --installed.")

    def models(progress: Progress) -> Iterator[Any]:
        for index, source in enumerate(everything := [*sources, *found], 1):
            if installed or len(everything) > 20:
                progress.show(f"[{index}/{len(everything)}] {source}")
            for model in read_models(source):
                if index > len(sources) and isinstance(model, NoTemplate):
                    skipped.append(model.source)  # A cache also holds embedding and base models.
                else:
                    yield model

    skipped: list[str] = []
    with Progress() as progress:
        report = scan_models(models(progress), template, Locks(lock) if lock else None, Scanner())
    for source in skipped:
        warn(source, "no chat template")
    if installed and not report.models and not report.errors:
        raise click.UsageError("No installed model has a chat template.")
    return report


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, type=options.PATH)
@options.template
@options.fail_on
@click.option(
    "--lock",
    type=options.PATH,
    metavar="PATH",
    help="Report only what this lock, or folder of locks, did not accept.",
)
@click.option("--inventory", is_flag=True, help="List all the prose that each template can write, and when.")
@options.installed
@click.option(
    "--changed",
    is_flag=True,
    help="Take each SOURCE as a changed file: scan its model, if it has one. Where there are locks, it needs its own.",
)
@click.option("--render", is_flag=True, help="For a server: compare its prompts with the template that it shows.")
@options.formats("sarif", "html")
def scan(
    sources: tuple[str, ...], template: str | None, fail_on: str, lock: str | None, inventory: bool, installed: bool,
    changed: bool, render: bool, as_json: bool, style: str, output: str | None, force: bool,
) -> int:  # fmt: skip
    """Report what templates can do, without running them."""
    from chatproof.report import diagnostics, json_output
    from chatproof.scan.findings import reaches

    report, live = _scan(sources, template, lock, installed, changed), []
    if render:
        from chatproof.probe.confine import Sandbox
        from chatproof.probe.live import examine_server

        served = {s.model.source: s for s in reversed(report.templates) if s.model.kind == "server"}
        if not served and not report.errors:
            raise click.UsageError("--render needs a server's URL; to render a file, use `chatproof probe`.")
        with Sandbox() as sandbox:
            live = [examine_server(scanned.model, scanned, sandbox) for scanned in served.values()]
    result: Any
    if as_json or style == "json":
        result = json_output.scan_document(report, diagnostics.NOTE) | (
            {"servers": list(map(asdict, live))} if live else {}
        )
    elif style == "sarif":
        from chatproof.report.sarif import sarif_document

        result = sarif_document(report)
    elif style == "html":
        from chatproof.probe.witnesses import Probed
        from chatproof.report.page import page

        result = [page("scan", list(map(Probed, report.templates)), report.models, report.errors)]
    else:
        result = diagnostics.scan_lines(report, inventory) if report.models else ()
        if live:
            from chatproof.report.impact import live_lines

            result = chain(result, *map(live_lines, live))
    options.deliver(result, output, force)
    failed = reaches(report.findings, fail_on) or any(each.differences for each in live)
    return options.exit_code(failed, report.errors)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH)
@options.template
@options.fail_on
@click.option("--words", type=options.PATH, metavar="FILE", help="Also try these phrases, one to a line.")
@options.formats("html")
def probe(
    sources: tuple[str, ...], template: str | None, fail_on: str, words: str | None,
    as_json: bool, style: str, output: str | None, force: bool,
) -> int:  # fmt: skip
    """Find requests that set triggers off, by rendering in a confined process."""
    from chatproof.commands.probe import probe_each, read_phrases
    from chatproof.probe.confine import Sandbox
    from chatproof.report import json_output, witnesses
    from chatproof.scan.findings import reaches

    phrases = read_phrases(words) if words else []
    report = _scan(sources, template)
    probed = []
    with Sandbox() as sandbox, Progress() as progress:
        for each in probe_each(report.templates, sandbox, phrases):
            probed.append(each)
            if len(report.templates) > 3:
                progress.show(f"[{len(probed)}/{len(report.templates)}] {each.scanned.template.source}")
    failed = any(reaches(each.proven, fail_on) for each in probed)
    unrendered = [
        f"{p.scanned.template.source}: not rendered, because {p.not_rendered}" for p in probed if p.not_rendered
    ]
    unrendered += [
        f"{model.source}: not rendered, because its prompts come from {model.rendered_by}"
        for model, _ in report.models
        if not model.templates
    ]
    result: Any
    if as_json or style == "json":
        status = "confirmed" if any(each.proven for each in probed) else "error" if unrendered else "unconfirmed"
        result = json_output.scan_document(report, witnesses.SAMPLES_NOTE)
        result |= {
            "templates": list(map(json_output.probed_document, probed)),
            "unenforced_limits": sandbox.unenforced,
        }
        if not report.errors:
            result |= {"status": status, **({"message": unrendered[0]} if status == "error" else {})}
    elif style == "html":
        from chatproof.report.page import page

        result = [page("probe", probed, report.models, report.errors, unenforced=sandbox.unenforced)]
    else:
        result = chain(*map(witnesses.probe_lines, probed), witnesses.unenforced_lines(sandbox.unenforced))
    options.deliver(result, output, force)
    return options.exit_code(failed, [*report.errors, *unrendered])


@click.command()
@click.argument("source", type=options.PATH)
@click.option(
    "--upstream", metavar="SOURCE", required=True, type=options.PATH, help="A source, or a folder of templates."
)
@options.template
@options.upstream_template
@options.render
@options.formats("html")
def diff(
    source: str, upstream: str, template: str | None, upstream_template: str | None, render: bool,
    as_json: bool, style: str, output: str | None, force: bool,
) -> int:  # fmt: skip
    """Show how a model differs from its upstream."""
    from chatproof.commands.changes import impact_of
    from chatproof.commands.diff import diff_sources, origin_of
    from chatproof.report import checking, json_output
    from chatproof.report.impact import impact_lines
    from chatproof.scan.scanner import Scanner

    comparison = diff_sources(source, upstream, template=template, upstream_template=upstream_template)
    impact = impact_of(comparison, Scanner(), render)
    result: Any
    if as_json or style == "json":
        result = json_output.diff_document(impact) | {"closest": json_output.origin_document(origin_of(comparison))}
    elif style == "html":
        from chatproof.probe.witnesses import Probed
        from chatproof.report.page import page

        sides = [Probed(new) for _, new in impact.pairs if new]
        result = [page("diff", sides, (), impact.errors, impact, impact.unenforced)]
    else:
        outcome = checking.outcome_lines(comparison, comparison.expected.source, impact.matches)
        result = chain(impact_lines(impact), outcome)
    options.deliver(result, output, force)
    return options.exit_code(not impact.matches, impact.errors)
