"""The page, in headless Chromium and Firefox, as a local file."""

import os
import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect, sync_playwright
from support.explained import MARKUP, MOMENTUM, PIPELINE, chain
from support.firefox import firefox_tab

import slicewise

# Chromium would otherwise call home as it starts.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def find_program(*names):
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
        f"no {names[0]} on PATH"
    )


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def momentum():
    return slicewise.compile(MOMENTUM).explain(timing=False)


@pytest.fixture(scope="module")
def report():
    module = slicewise.parse(PIPELINE)
    module.name = MARKUP
    return slicewise.compile(module).explain(timing=False)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML. Afterwards, nothing must have gone wrong and nothing else have been loaded."""
    page, file = browser.new_page(), tmp_path / "report.html"
    errors, requests = [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []
    assert set(requests) == {file.as_uri()}


def box(page, name):
    return page.locator(f'.box[aria-label^="{name},"]')


def test_selecting_a_box_shows_its_instruction_slice_and_aliases(visit, report):
    page = visit(report.html())
    box(page, "block").click()
    expect(page.locator("#instruction")).to_have_text("block = f32[256] parameter(1)")
    box(page, "patched").click()
    instruction = "patched = f32[4096] dynamic-update-slice(waves, block, at)"
    expect(page.locator("#instruction")).to_have_text(instruction)
    for term, text in (
        ("Slice", "arena[0:16384]"),
        ("In place of", "waves"),
        ("May alias", "waves"),
    ):
        expect(page.locator(f'#value dt:text-is("{term}") + dd')).to_contain_text(text)
    expect(page.locator(".peak")).to_have_text("peak: 16 KiB live")


def test_markup_from_the_program_is_shown_as_text(visit, report):
    page = visit(report.html())
    box(page, "waves").click()
    expect(page.locator('#value dt:text-is("op_name") + dd')).to_have_text(MARKUP)
    page.locator("#value").get_by_role("button", name="waves").click()
    expect(page.locator(".step[open] .origin")).to_contain_text(f"{MARKUP} at model.py:12")
    expect(page.locator("h1")).to_have_text(MARKUP)
    assert page.locator("img, b").count() == 0


def test_the_keyboard_reaches_the_boxes_and_opens_a_kernel(visit, report):
    page = visit(report.html())
    page.locator("#zoom-in").focus()
    page.keyboard.press("Tab")
    expect(page.locator(".box:focus")).to_have_attribute("aria-pressed", "true")
    seen = set()
    for key in ["Home"] + ["ArrowRight"] * page.locator(".box").count():
        page.keyboard.press(key)
        seen.add(page.locator("#value h3").inner_text())
    assert {"x", "block", "at", "waves", "patched", "total"} <= seen
    page.locator("#find-step").focus()
    page.keyboard.type("model.py:12")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".step[open] .inside")).to_contain_text("waves = f32[4096] sine(x)")


def test_the_ir_names_slices_on_one_side_and_has_no_metadata_on_the_other(visit, report):
    page = visit(report.html())
    page.locator("summary", has_text="waves").click()
    for form in ("As slicewise emitted it", "After LLVM's optimizer"):
        page.get_by_role("button", name=form).click()
        annotated, bare = page.locator(".pair pre").all_inner_texts()
        claims = r"!alias.scope \{x\} !noalias \{(\w+, )*arena\[0:16384\]\} !invariant.load"
        assert re.search(claims, annotated)
        assert "store" in bare and "!" not in bare


def test_the_page_follows_light_and_dark_and_remembers_a_switch(visit, report):
    page = visit(report.html())
    light, dark = "rgb(255, 255, 255)", "rgb(20, 23, 28)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def follow_a_reason_and_return(page):
    row = page.locator("#reason-tables tr", has_text="has to run between them")
    link = row.get_by_role("button", name="moved")
    link.click()
    kernel = page.locator(".step[open] > summary")
    expect(kernel).to_contain_text("moved")
    expect(kernel).to_be_in_viewport()
    assert kernel.bounding_box()["y"] >= page.locator("header").bounding_box()["height"]
    expect(page.locator(".step[open] .loops")).to_contain_text("def kernel(")
    kernel.evaluate("() => history.back()")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    row.get_by_role("button", name="<text>:7").click()
    selected = page.locator('.row[aria-pressed="true"]')
    expect(selected).to_contain_text("moved = f32[2048] multiply(new, gradient)")
    expect(selected).to_be_in_viewport()


def test_a_reason_leads_to_its_kernel_and_back_and_to_its_line(visit, momentum):
    page = visit(momentum.html())
    follow_a_reason_and_return(page)
    page.locator("#find-step").fill("keep")
    expect(page.locator(".step")).to_contain_text(["copy of new"])


def test_a_reason_leads_to_its_kernel_and_back_in_firefox(momentum, tmp_path):
    momentum.save(tmp_path / "report.html")
    with firefox_tab(find_program("firefox", "firefox-esr"), tmp_path / "profile") as tab:
        tab.open(tmp_path / "report.html")
        assert "f32[2048]" in tab.evaluate("document.querySelector('.row[aria-pressed]').innerText")
        tab.evaluate("""
            var links = [...document.querySelectorAll("#reason-tables .link")];
            var from = links.find((each) => each.innerText === "moved");
            from.click();""")
        assert "moved" in tab.evaluate("document.activeElement.closest('.step[open]').innerText")
        tab.evaluate("new Promise((done) => { onpopstate = () => done(); history.back(); })")
        assert tab.evaluate("document.activeElement === from")


def test_a_window_of_400_pixels_has_wide_cells_and_no_sideways_scrolling(visit, momentum):
    page = visit(momentum.html())
    page.set_viewport_size({"width": 400, "height": 700})
    follow_a_reason_and_return(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    widths = page.locator("table.rows td").evaluate_all("all => all.map(x => x.offsetWidth)")
    assert min(widths) > 300


def test_the_values_at_the_peak_are_links_under_their_line(visit, report):
    page = visit(report.html())
    box(page, "block").click()
    page.locator("#at-peak tr", has_text="model.py:12").get_by_role("button", name="waves").click()
    expect(page.locator("#instruction")).to_have_text("waves = f32[4096] sine(x)")


def test_a_notebook_that_jupyter_ran_shows_the_report_with_the_lines_of_its_cell(browser, tmp_path):
    code = "import jax.numpy as jnp, slicewise\ndef f(x):\n    return jnp.sort(x)"
    cells = code, "slicewise.jit(f).explain(jnp.ones(999), timing=False)"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", timeout=120).execute()
    html = notebook.cells[-1].outputs[-1].data["text/html"]
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{html}', encoding="utf-8")
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    expect(frame.locator('.row[aria-pressed="true"]')).to_contain_text("return jnp.sort(x)")
    link = frame.locator("#line .part button").first
    link.click()
    expect(frame.locator(".step[open] > summary")).to_be_focused()
    link.evaluate("() => history.back()")
    expect(link).to_be_focused()
    frame.locator("#theme").click()
    assert errors == []


def test_a_long_list_of_kernels_is_rendered_on_demand(visit):
    page = visit(slicewise.compile(chain(16)).explain(timing=False).html())
    assert page.locator(".step").count() == 25 and page.locator(".inside").count() == 0
    page.locator("#steps > .more").press("Enter")
    expect(page.locator(".step > summary").nth(25)).to_be_focused()
    page.reload()
    page.locator("#find-value").fill("v16")
    page.locator('#value dt:text-is("Written by") + dd button').click()
    expect(page.locator(".step[open]")).to_contain_text("v16 = f32[512] dynamic-update-slice")
