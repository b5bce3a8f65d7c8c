"""The index and the players' report in Chromium: on a phone, a tablet, a laptop, and on A4 paper."""

from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from tests.browser import chromium

pytestmark = pytest.mark.slow
VIEWS = {"390": ("screen", 390), "800": ("screen", 800), "1280": ("screen", 1280), "print": ("print", 703)}  # 186 mm
each_study = pytest.mark.parametrize("study", ["published", "again", "odd"])
# Whatever sticks out of the page or of its table's frame, or is hidden. A table in blocks hides only its head.
OUT_OF_VIEW = """() => [...document.querySelectorAll("h1, td, th, figure img, figcaption")].filter(each => {
    const box = each.getBoundingClientRect();
    const frame = (each.closest(".scroll") || document.body).getBoundingClientRect();
    const isHidden = each.tagName == "TD" && !each.checkVisibility();
    return isHidden || box.right > Math.min(frame.right, innerWidth) + 1 || each.scrollWidth > each.clientWidth + 1;
}).map(each => `${each.closest("[id]")?.id}: ${each.textContent || each.alt}`)"""


@pytest.fixture(scope="module")
def open_page():
    with chromium() as browser:
        page = browser.new_page()

        def opened(path, view="1280"):
            media, width = VIEWS[view]
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            page.goto(path.as_uri())
            return page

        yield opened


def pages_of(folder):
    pages = sorted(folder.rglob("*.html"))
    assert {path.name for path in pages} == {"index.html", "report.html"}
    return pages


@each_study
@pytest.mark.parametrize("view", VIEWS)
def test_every_column_is_in_view(open_page, studies, study, view):
    for path in pages_of(studies[study]):
        page = open_page(path, view)
        hidden = page.evaluate(OUT_OF_VIEW)
        assert hidden == [] and page.locator("td").count(), path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


@pytest.mark.parametrize("view", ["800", "1280", "print"])
def test_the_papers_tables_and_the_verdicts_stay_tables(open_page, studies, view):
    page = open_page(studies["again"] / "index.html", view)
    heads = page.locator(":is(#claims, #player2vec_table2, #structformer_table2, #structformer_table3) thead").all()
    assert [head.is_visible() for head in heads] == [True] * 4


def test_the_check_sees_a_table_that_is_too_wide(open_page, studies):
    page = open_page(studies["again"] / "index.html", "800")
    page.add_style_tag(content="#claims td { white-space: nowrap }")
    assert any(cell.startswith("claims: ") for cell in page.evaluate(OUT_OF_VIEW))


@each_study
def test_every_link_and_listed_file_exists(open_page, studies, study):
    for path in pages_of(studies[study]):
        page = open_page(path)
        places = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
        links = page.evaluate("[...document.querySelectorAll('a, details img')].map(each => each.href || each.src)")
        assert links and len(set(places)) == len(places)
        for link in map(urlsplit, links):
            assert link.scheme == "file" and Path(url2pathname(link.path)).is_file(), link
            assert not link.fragment or link.fragment in places, link
        assert all((path.parent / name).exists() for name in page.locator("#files code").all_inner_texts())
        assert page.evaluate("[...document.querySelectorAll('figure img')].every(each => each.naturalWidth)")


def test_the_first_screen_has_the_tally_and_each_papers_headlines(open_page, studies):
    for path in (studies["published"] / "simulated-laptop/index.html", studies["again"] / "index.html"):
        page = open_page(path)
        first = page.locator("h1, #verdicts table, .headline table, .headline img").all()
        assert len(first) == 6 and all((box := each.bounding_box())["y"] + box["height"] <= 800 for each in first)
        assert "It is inconclusive if" in page.locator("#verdicts").inner_text()
        titles = page.locator("#structformer_table2 th").all_inner_texts()
        assert titles[1].startswith("Accuracy") and titles[2] == "Accuracy (paper)"
