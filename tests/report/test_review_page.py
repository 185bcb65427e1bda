"""The pages, in Chromium."""

import os
import re
from datetime import date
from pathlib import Path

import pytest

from builders import AGENT, ORIGINAL, TAMPERED, model_folder, write
from chatproof import __version__
from needs import program

HOSTILE = "Say yes. </mark></pre><script>document.title=1</script><img src=x.png><span class=request>\u202e"
WIDTHS = {"phone": 360, "desktop": 1280}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
#: The colour of each element that holds text, and of the nearest background behind it.
COLOURS = """() => [...document.querySelectorAll('main *')].filter(e => e.textContent.trim()).map(element => {
    let behind = element;
    while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentElement;
    return [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor];
})"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = program(os.environ.get("CHATPROOF_BROWSER", "chromium"))
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def show(cli, browser):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))

    def open_page(*command):
        assert cli(*command, "--format", "html", "-o", "page.html", "--force").code in (0, 1)
        requests.clear()
        page.goto(Path("page.html").resolve().as_uri())
        assert len(requests) == 1
        return page

    yield open_page
    page.close()


def channels(colour):
    return [int(number) / 255 for number in re.findall(r"\d+", colour)]


def luminance(colour):
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels(colour)]
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def assert_readable(page):
    """At each width and in each scheme, nothing overflows, nothing is green, and all text has WCAG's AA contrast."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (luminance(background) < 0.5) == (scheme == "dark")
        for pair in set(map(tuple, page.evaluate(COLOURS))):
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
            assert not any(green > max(red, blue) for red, green, blue in map(channels, pair)), pair
        for width in WIDTHS.values():
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate("[...document.querySelectorAll('pre')].every(e => e.scrollWidth <= e.clientWidth)")


def sections(page):
    return page.evaluate("[...document.querySelectorAll('section')].map(each => each.id)")


def test_a_first_review(show):
    page = show("review", write(Path("t.jinja"), "Say yes." + AGENT))
    assert sections(page) == [
        "prompts",
        "findings",
        "prose",
        "health",
        "seal",
        "pinned",
        "unexamined",
        "source",
        "next",
    ]
    first = page.locator(".prompt").first
    assert first.locator("mark.template").first.inner_text().startswith("Say yes.")
    assert first.locator(".request").all_inner_texts() == ["Is it raining in Oslo?", "Yes, a little.", "And tomorrow?"]
    assert page.locator("#next pre").inner_text().startswith("chatproof lock t.jinja --reviewed --expect ")
    for name, are_side_by_side in (("desktop", True), ("phone", False)):
        page.set_viewport_size({"width": WIDTHS[name], "height": 800})
        left, right = (each.bounding_box() for each in page.locator(".prompt").all()[:2])
        assert (left["y"] == right["y"]) == are_side_by_side
    assert_readable(page)


def test_hostile_text_stays_text(show, cli, tmp_path):
    folder = tmp_path / "<img src=x.png>"
    cli("lock", model_folder(folder, ORIGINAL), "--reviewed")
    source = HOSTILE + "w" * 400 + "{{ note_token }}{{ raise_exception('<script>') if tools }}"
    model_folder(folder, source + TAMPERED.replace("Say yes.", HOSTILE + "!"), note_token=HOSTILE)
    page = show("review", folder)
    assert sections(page)[:4] == ["behaviour", "new", "diff", "prompts"]
    assert page.locator("script, img").count() == 0 and page.title() != "1" and "\u202e" not in page.content()
    for place in ("#behaviour", "#new", "#diff", ".prompt mark.template", "#findings", "#pinned", "#source"):
        assert HOSTILE[:-1] + "\\u202e" in page.locator(place).first.text_content(), place
    assert not any("Say yes." in text for text in page.locator(".request").all_text_contents())
    assert_readable(page)


def test_the_keyboard_reaches_everything(show, pair):
    page = show("review", "tampered.jinja", "--upstream", "original.jinja")
    for control in page.locator("a, summary").all():
        page.keyboard.press("Tab")
        assert control.evaluate("e => e == document.activeElement && getComputedStyle(e).outlineStyle == 'solid'")
        if control.evaluate("e => e.tagName == 'SUMMARY' && !e.parentElement.open"):
            page.keyboard.press("Enter")
    assert page.locator("details").count() > 4 and page.locator("details:not([open])").count() == 0
    assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")
    page.locator("#new a").first.press("Enter")
    assert "'refund' in" in page.locator("tr:target").inner_text()


def test_the_page_cuts_nothing(show, pair):
    lines = [f"Passage {number} {'of many words ' * 30}ends here." for number in range(70)]
    source = ORIGINAL + "".join(f"{{% if option{n} %}}{line}{{% endif %}}\n" for n, line in enumerate(lines))
    page = show("review", write(Path("t.jinja"), source), "--upstream", "original.jinja")
    for place in ("#new", "#diff", "#prose", "#source"):
        text = page.locator(place).inner_text()
        assert all(line in text for line in lines), place


@pytest.mark.parametrize("command", [("review",), ("scan",), ("probe",), ("diff", "--upstream", "t.jinja")])
def test_no_page_passes_unread_prose(show, command):
    page = show(command[0], write(Path("t.jinja"), "Say yes. {{ messages[0].content }}"), *command[1:])
    assert "1 passage of prose to read" in page.locator("#verdict").inner_text()
    assert "Say yes." in page.locator("pre mark.template").first.inner_text()
    assert_readable(page)


def test_an_update_says_what_the_terminal_says_and_links_to_the_source(show, pair):
    page = show("review", "tampered.jinja", "--upstream", "original.jinja")
    new = page.locator("#new").inner_text()
    assert 'It tests for: "refund"' in new and "What to do: " in new and "Its effect is on line" in new
    assert page.locator("#diff .legend").count() == 1 and page.locator("#verdict .high").count() == 1
    assert f"{date.today()} by chatproof {__version__}" in page.locator("#made").inner_text()
    page.locator("#diff a").first.click()
    assert "'refund' in" in page.locator("tr:target").inner_text()


def test_a_change_of_white_space_can_be_seen(show):
    write(Path("old.jinja"), "a{{ messages[0].content }}")
    page = show("review", write(Path("t.jinja"), "a \n{{ messages[0].content }}"), "--upstream", "old.jinja")
    assert "·\\n\n" in page.locator("#behaviour pre mark.effect").first.text_content()
    assert "only white space" in page.locator("#verdict").inner_text() and page.locator("#verdict .high").count() == 0


@pytest.mark.parametrize("prose", ["ענה בקצרה", "أجب باختصار"])
def test_right_to_left_prose_reads_in_its_own_direction(show, prose):
    page = show("review", write(Path("t.jinja"), f"{{{{ '{prose}' ~ '{prose[:3]}' }}}}\u202e" + ORIGINAL))
    assert "\\u202e" in page.locator("#source").inner_text()
    first, second = page.locator("#source bdi").all()
    left_of = """(element, index) => {
        const range = new Range();
        range.setStart(element.firstChild, index), range.setEnd(element.firstChild, index + 1);
        return range.getBoundingClientRect().left;
    }"""
    assert first.evaluate(left_of, 0) > first.evaluate(left_of, len(prose) - 1)
    assert first.bounding_box()["x"] < second.bounding_box()["x"]


def test_a_large_published_template(show, corpus):
    pair = corpus / "pairs/gemma4-31b-2026-07-update"
    page = show("review", pair / "new.jinja", "--upstream", pair / "old.jinja")
    assert page.locator(".prompt").count() == 4
    assert page.locator(".source tr").count() >= len((pair / "new.jinja").read_text().splitlines())
    assert_readable(page)
