"""The app in Chromium."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from estimator import estimate, plan
from estimator.base.figures import count, duration, usd
from estimator.planning.programme import Entry, query
from tests.samples import HOSTILE_NAME, LLAMA_CONFIG, WORKED_GPU_HOURS, WORKED_LINK
from tests.server import serving


def shows(page, link):
    """The cards hold that link's figures, under the app's own navigation and with nothing amiss."""
    result = estimate(link)
    figures = [f"{result.gpus:,}", duration(result.wall_hours), count(result.gpu_hours), usd(result.cost_usd)]
    expect(page.get_by_test_id("stMetricValue")).to_have_text(figures)
    expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()
    expect(page.locator("[data-testid=stException], [data-testid=stSidebarNav]:visible, .katex")).to_have_count(0)
    expect(page.get_by_text("Page not found")).to_have_count(0)


def enter(page, label, text):
    box = page.get_by_role("textbox", name=label, exact=True)
    box.fill(text)
    box.press("Enter")


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path().read_bytes()


def test_a_pretraining_link_cold_then_an_edit_its_link_and_back(server, visit):
    page = visit(server + WORKED_LINK)
    shows(page, WORKED_LINK)
    expect(page.get_by_test_id("stMetricValue").nth(1)).to_have_text("15.2 days")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    for part in (page.get_by_role("textbox", name="MFU, %"), page.get_by_role("button", name="Copy link")):
        expect(part).to_be_in_viewport(ratio=1)

    enter(page, "GPUs", "1,024")
    expect(page).to_have_url(re.compile("gpus=1024"))
    expect(page.get_by_test_id("stMetricValue").nth(1)).to_have_text("7.61 days")
    shows(visit(page.url), WORKED_LINK.replace("512", "1024"))
    page.go_back()
    shows(page, WORKED_LINK)


def test_a_post_training_link_cold_in_the_dark_and_grpo_through_its_link(server, visit):
    link = "/post-training?v=1&model=qwen3-8b&gpu=h200&price=3"
    page = visit(server + link, color_scheme="dark")
    shows(page, link)
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    expect(page.locator(".js-plotly-plot .main-svg").first).not_to_have_css("background-color", "rgb(255, 255, 255)")

    page.get_by_role("radio", name="GRPO").click()
    enter(page, "Mean response", "1500")
    expect(page).to_have_url(re.compile("response_len=1500"))
    page.get_by_role("radio", name="Async").click()
    expect(page).to_have_url(re.compile("placement=async"))
    other = visit(page.url)
    shows(other, f"{link}&stage=grpo&response_len=1500&placement=async")
    other.get_by_role("tab", name="Speed").click()
    expect(other.get_by_text("would shorten it")).to_be_visible()


def test_a_config_that_does_not_fit_a_fix_and_its_link(server, visit):
    page = visit(f"{server}/post-training?v=1&gpu=t4&gpus=1&price=1")
    page.get_by_role("radio", name="Config").click()
    file = {"name": "config.json", "mimeType": "application/json", "buffer": json.dumps(LLAMA_CONFIG).encode()}
    page.get_by_role("tabpanel", name="Upload").locator("input[type=file]").set_input_files(file)
    expect(page.get_by_role("heading", name="8.03B llama model")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("does not fit")
    page.locator(".st-key-fixes").get_by_role("button", name="QLoRA").click()
    expect(page).to_have_url(re.compile("tuning=qlora.*arch="))

    other = visit(page.url)
    shows(other, page.url)
    expect(other.get_by_text("Fits in memory")).to_be_visible()
    expect(other.get_by_text("Understood as llama: 8.03B parameters")).to_be_visible()


def test_a_plan_link_cold_an_option_and_each_export(server, visit):
    best = plan(model="llama-3.1-70b", tokens="2T", deadline_days=30, only="h100-sxm,b200")[0]
    page = visit(f"{server}/plan?v=1&model=llama-3.1-70b&tokens=2T&deadline_days=30&only=h100-sxm,b200")
    expect(page.locator(".js-plotly-plot")).to_have_count(1)
    with page.expect_popup() as opened:
        page.get_by_role("table").get_by_role("link").first.click()
    shows(option := opened.value, best.link)

    option.get_by_role("button", name="Export").click()
    assert json.loads(download(option, "JSON"))["result"]["cost_usd"] == best.cost_usd
    assert str(best.cost_usd) in download(option, "CSV").decode()
    assert download(option, "Workbook").startswith(b"PK")
    report = visit("about:blank", offline=True)
    report.set_content(download(option, "Report").decode())
    expect(report.get_by_text(f"Expect {duration(best.wall_hours)}")).to_be_visible()
    expect(report.locator(".js-plotly-plot")).to_have_count(4)


def test_a_compare_link_cold_with_a_name_that_stays_text(server, visit):
    entries = [Entry(HOSTILE_NAME, WORKED_LINK, 12), Entry("Dearer", WORKED_LINK.replace("price=2", "price=3"))]
    page = visit(f"{server}/compare?{urlencode(query(entries))}")
    expect(page.get_by_role("columnheader", name=HOSTILE_NAME)).to_have_count(2)
    expect(page.get_by_role("cell", name=usd(WORKED_GPU_HOURS * (12 * 2 + 3)))).to_be_visible()
    expect(page.locator(".stHtml img, .katex")).to_have_count(0)
    page.get_by_role("button", name="Export").click()
    assert [entry["repeat"] for entry in json.loads(download(page, "JSON"))] == [12, 1]


def test_under_a_prefix_from_the_bare_address_links_keep_the_prefix(visit):
    with serving(prefix="tools/estimator") as (url, _):
        page = visit(f"{url}/", permissions=["clipboard-read", "clipboard-write"])
        shows(page, "/pretraining")
        page.get_by_role("button", name="Copy link").press("Enter")
        page.get_by_role("button", name="Copy to clipboard").press("Enter")
        assert page.evaluate("navigator.clipboard.readText()") == url + estimate().link
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Add to Compare").click()
        expect(page.get_by_role("link", name="Pretraining of Llama")).to_have_attribute("href", url + estimate().link)
        page.get_by_role("link", name="Pretraining", exact=True).click()
        page.get_by_role("button", name="Plan this job").click()
        expect(page.get_by_text("Cheapest").first).to_be_visible()
        expect(page).to_have_url(re.compile(f"{url}/plan.*deadline_days=30"))


def test_on_a_phone_the_pages_are_one_tap_away_and_nothing_overflows(server, visit):
    page = visit(server, viewport={"width": 390, "height": 844})
    shows(page, "/pretraining")
    page.get_by_role("link", name="Post-training").click()
    shows(page, "/post-training")
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth") <= 390
