"""A review as JSON. The keys here are public."""

from chatproof.commands.review import Review
from chatproof.probe.reading import Reading
from chatproof.probe.samples import Sample
from chatproof.report import review as wording
from chatproof.report.json_output import (
    Document,
    comparison_document,
    finding_document,
    origin_document,
    probed_document,
    with_errors,
)
from chatproof.report.sealing import approval_document


def review_document(review: Review, threshold: str) -> Document:
    status = "drift" if review.has_drifted else "match" if review.matches_lock else "unreviewed"
    document = {
        "status": "review_required" if status == "unreviewed" and review.fails(threshold) else status,
        "source": review.model.source,
        "lock": review.pinned and review.pinned.path,
        "upstream": review.upstream,
        "comparison": review.impact and comparison_document(review.impact.comparison, review.impact),
        "closest": review.origin and origin_document(review.origin),
        "base_models": review.bases,
        "health": [note._asdict() for note in wording.health(review)],
        "templates": list(map(_reading_document, review.readings)),
        "findings": list(map(finding_document, review.model_findings)),
        "also_pinned": dict(wording.also_pinned(review.model)),
        "not_examined": list(wording.not_examined(review)),
        "next": wording.next_step(review)[1],
    }
    return with_errors(document, review.errors)


def _reading_document(reading: Reading) -> Document:
    return {
        **probed_document(reading.probed),
        "prompts": [
            {**_sample_document(sample), "stretches": [stretch._asdict() for stretch in sample.stretches]}
            for sample in reading.samples
        ],
        "prose_examples": {key: _sample_document(sample) for key, sample in reading.examples.items()},
        "seal": {
            **approval_document(reading.approval),
            "findings": list(map(finding_document, reading.approval.findings)),
        },
    }


def _sample_document(sample: Sample) -> Document:
    trial, outcome = sample.trial, sample.outcome
    world = {key: value for key, value in (("now", trial.now), ("seed", trial.seed)) if value}
    return {"name": sample.name, "request": trial.request, **world, "prompt": outcome.prompt, "error": outcome.error}
