"""A program written against a release keeps working in every later one."""

from builders import ROOT
from public_surface import public_surface


def test_nothing_that_was_released_has_disappeared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = list((ROOT / "tests/fixtures").glob("public-*.txt"))
    released = {fact for record in records for fact in record.read_text().splitlines()}
    assert released and sorted(released - public_surface()) == []
