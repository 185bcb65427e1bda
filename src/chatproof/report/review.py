"""The wording that a review has in common in the terminal, on the page and in JSON."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence

from chatproof.commands.changes import Impact
from chatproof.commands.review import Review
from chatproof.model.surface import Surface
from chatproof.pin.expectation import review_digest
from chatproof.pin.lockfile import DEFAULT_FOLDER, default_path
from chatproof.probe.health import Note, has_code_for_tools
from chatproof.probe.reading import Reading
from chatproof.report.console import plural
from chatproof.report.diagnostics import VERDICTS, counts
from chatproof.report.impact import rendered_summary
from chatproof.report.witnesses import SAMPLES_NOTE, unenforced_lines
from chatproof.scan.findings import Finding
from chatproof.scan.rules import changed_logic, template_include

UNCLEAR = "text that depends on the request's words, and is not a whole field"
STRUCTURE = "Role names, and a schema's keywords outside the request's own JSON, count as the template's."


def to_read(findings: Sequence[Finding]) -> str:
    """What is waiting for a reader. No rule can tell whether prose is harmless, so it is always counted."""
    prose = sum(finding.is_prose for finding in findings)
    flagged = [finding for finding in findings if finding.severity != "info"]
    parts = [counts(flagged)] if flagged else []
    parts += [f"{plural(prose, 'passage')} of prose to read"] if prose else []
    return "; ".join(parts) or "nothing flagged and no prose listed; read the template"


def headline(review: Review) -> str:
    if review.relative or not review.impact:
        is_read = review.twin and not review.unaccepted
        return f"first review; {'nothing new to read' if is_read else to_read(review.unaccepted)}"
    against = review.upstream or (review.pinned and review.pinned.path)
    if review.pinned and not review.upstream and not review.lock_is_its_own:
        against = f"{against}, which was made from {review.pinned.lock.surface.source}"
    if review.has_drifted:
        return f"differs from {against}: {gist(review.impact)}"
    return f"matches {against}" + ("" if review.matches_lock else f"; {to_read(review.findings)}")


def gist(impact: Impact) -> str:
    """What kind of change this is, with the gravest part first."""
    added, changes = [finding for finding, _ in impact.added], impact.comparison.changes
    flagged = [f for f in added if f.severity != "info" and not f.is_prose and f.rule is not changed_logic.RULE]
    parts = [f"new findings ({counts(flagged)})"] if flagged else []
    if prose := sum(finding.is_prose for finding in added):
        parts.append(f"{plural(prose, 'new passage')} of prose")
    texts = [["".join(each.text.split()) if each else None for each in change.templates] for change in changes]
    if texts and all(old is not None and old == new for old, new in texts):
        parts.append("only white space changed")
    parts += dict.fromkeys(f"{change.kind} {change.verb}" for change in changes if change.kind != "template")
    if impact.rendered and not flagged and not prose:
        parts.append(rendered_summary(impact.rendered[0]))
    return "; ".join(parts) or "read the change below"


def whose(review: Review) -> Iterator[str]:
    """Whose template it is, and how to find out more. An indented line is a command."""
    if (origin := review.origin) and not (review.pinned and review.lock_is_its_own):
        known = review.relative or review.pinned
        name = origin.source + (f", which {known.path} approves" if known else "")
        if origin.published:
            yield f"Its template is the publisher's revision of {origin.published}, since replaced: {name}."
        elif origin.identical:
            yield f"Its template is identical to that of {name}."
        elif not review.relative and not (review.upstream and os.path.isdir(review.upstream)):
            yield f"Its template differs from that of {name}, as shown below."
        else:
            yield f"Its template is closest to that of {name}, with the changes below."
    elif not review.impact:
        yield "None of your locks has a template like it. --upstream compares it with a model or a folder of templates."
    for base in () if review.twin or review.lock_is_its_own else review.bases:
        yield f"It claims {base} as its base model. If you trust that publisher, compare them:"
        yield f"  chatproof review {_argument(review.source)} --upstream {base}"


def health(review: Review) -> list[Note]:
    """Where a model has several templates, each note names its own."""
    notes = []
    for reading in review.readings:
        which = f"Template {reading.probed.scanned.template.name!r}: " * (len(review.readings) > 1)
        notes += [note._replace(message=which + note.message) for note in reading.health]
    return notes


def health_remarks(review: Review) -> Iterator[str]:
    """What there is to say beside the notes."""
    if not review.readings or any(reading.not_rendered for reading in review.readings):
        yield "Not known, since not every prompt was rendered."
    elif not health(review):
        yield "No fault showed on the sample requests."
    if review.readings and not any(map(has_code_for_tools, review.model.templates)):
        yield "It has no code for tools, so do not send it any."


def not_rendered(reading: Reading) -> str:
    return f"Not rendered{' in full' * bool(reading.samples)}, because {reading.not_rendered}."


def users(reading: Reading) -> list[str]:
    """Each copy of this template, with the engines that take it."""
    scanned = reading.probed.scanned
    copies = [each for each in scanned.model.templates if each.text == scanned.template.text and each.used_by]
    return [f"{each.name!r} in {each.file or each.source} is used by {', '.join(each.used_by)}" for each in copies]


def also_pinned(model: Surface) -> Iterator[tuple[str, str]]:
    """What a lock holds beside the templates."""
    model = model.flattened()
    parts = {"variable": model.variables, "engine adds": model.injected_texts, "setting": model.settings}
    for kind, values in parts.items():
        yield from ((f"{kind} {name}", json.dumps(value, ensure_ascii=False)) for name, value in values.items())
    if model.tokens is not None:
        yield "added tokens", f"{len(model.tokens):,}, with their ids and flags; `chatproof tokens` lists the markers"
    if model.digests:
        yield "digests of", ", ".join(model.digests)


def not_examined(review: Review) -> Iterator[str]:
    model = review.model
    yield from map(str, review.errors)
    for reading in review.readings:
        scanned = reading.probed.scanned
        if reading.not_rendered:
            which = "Some" if reading.samples else "The"
            yield f"{which} prompts of {scanned.template.source}, because {reading.not_rendered}."
        if refused := [sample.name for sample in reading.samples if sample.outcome.prompt is None]:
            yield f"The prompts of {scanned.template.source} for these samples, which failed: {', '.join(refused)}."
        if scanned.triggers == "unknown":
            yield f"{scanned.template.source} is {VERDICTS['unknown']}."
    if model.rendered_by:
        yield f"The prompts that come from {model.rendered_by}."
    yield from model.unread
    if review.impact:
        yield from (f"Not compared: {w}" for w in review.impact.comparison.not_compared if w not in model.unread)
    yield from (f"An untrusted hint, not followed: {key} = {url}" for key, url in model.hints.items())
    if model.kind == "template":
        stand_ins = " <s> and </s> stand in for its bos_token and eos_token." * (model.templates[0].language == "jinja")
        yield f"The tokenizer and the config, which a bare template lacks.{stand_ins}"
    yield "The weights."
    yield f"Any prompt but those tried. {SAMPLES_NOTE}"
    yield from unenforced_lines(review.unenforced)


def next_step(review: Review) -> tuple[str, str]:
    """A sentence, and the command that it leads to."""
    source = _argument(review.source)
    if review.errors:
        return "Not everything could be examined. Put that right, then run:", _again(review)
    is_unsealed = review.pinned and review.lock_is_its_own and review.readings and not review.pinned.lock.seals
    if review.matches_lock and not is_unsealed:
        lock = f" --lock {_argument(review.locks)}" if review.locks else ""
        return "To keep it that way, run this before each deployment:", f"chatproof check {source}{lock}"
    # A new lock cannot cure a server that renders something other than it shows, or than its model's files hold.
    is_lockable = review.lock_is_its_own and review.impact and review.impact.comparison.changes
    if review.model.kind == "server" and review.has_drifted and not is_lockable:
        return "The server does not serve what it was compared with. Put that right, then run:", _again(review)
    if any(finding.rule is template_include.RULE for finding in review.findings):
        return "A template that includes another file cannot be locked. Inline that file, then run:", _again(review)
    command = f"chatproof lock {source} --reviewed --expect {review_digest(review.model)}"
    sentence = "If you have read all of this and accept it, "
    if high := sum(finding.severity == "high" for finding in review.unaccepted):
        sentence = f"Do not use this model unless you can account for its {plural(high, 'high finding')}. {sentence}"
    if not review.pinned:
        folder = f" -o {_argument(review.locks)}" if review.locks else ""
        return sentence + "pin it:", command + folder
    if not review.lock_is_its_own and not review.locks:  # That lock is another model's, and has to stay.
        return f"{sentence}pin it beside {review.pinned.lock.surface.source}:", f"{command} -o {DEFAULT_FOLDER}/"
    path, lock_only = review.pinned.path, review.pinned.lock.only
    command += f" --template {shlex.quote(lock_only)}" if lock_only else ""
    command += " --force" + ("" if path == default_path() else f" -o {_argument(path)}")
    if review.lock_is_its_own:
        return sentence + "renew its lock:", command
    other = review.pinned.lock.surface.source
    return f"{sentence}pin it in place of {other}. (To keep both, lock them into {DEFAULT_FOLDER}/.)", command


def page_command(review: Review) -> str:
    return _again(review) + " --format html -o review.html --force"


def _again(review: Review) -> str:
    flags = {"--lock": review.locks, "--upstream": review.upstream}
    given = "".join(f" {flag} {_argument(value)}" for flag, value in flags.items() if value)
    return f"chatproof review {_argument(review.source)}{given}"


def _argument(path: str) -> str:
    return shlex.quote(os.path.join(os.curdir, path) if path.startswith("-") else path)
