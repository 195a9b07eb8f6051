"""The page at /, in Chromium."""

import re

import pytest

from feedline import Client, Pipeline, ops, sources
from support.browser import chromium
from support.data import encode, picture, training, write
from support.servers import Server
from support.tiers import library
from support.tokens import write_jsonl

pytestmark = pytest.mark.full

MARKUP = '<img src=x onerror="document.title=1">&amp;'
expect = library("playwright.sync_api").expect
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def guarded(roots, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    write(folder / MARKUP / f"{MARKUP}.jpg", encode(picture(20, 20)))
    write(folder / MARKUP / f"bad{MARKUP}.jpg", MARKUP)
    words = Pipeline(sources.Jsonl(write_jsonl(folder / "a.jsonl", ["<b>to</b> be", "or not"])))
    with Server("--token=writer", "--read-token=reader", roots=roots, workers=1) as server:
        server.client = Client(server.url, token="writer")
        server.client.put("a-photos", training(photos))
        server.client.put("markup", training(folder).on_error("skip"))
        server.client.put("words", words.map(ops.Split(), ops.Lookup()).batch(2, collate="pad"))
        yield server


@pytest.fixture
def page(browser, guarded):
    """Fails the test if a script fails, the policy is broken, or anything else is asked for."""
    opened, faults = browser.new_page(), []
    opened.on("pageerror", faults.append)
    opened.on("console", lambda said: "status of 4" in said.text or faults.append(said.text))
    opened.on("request", lambda asked: asked.url.startswith(guarded.url) or faults.append(asked))
    yield opened
    opened.close()
    assert not faults


def sign_in(page, token="reader"):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def test_it_asks_for_the_token_once_and_keeps_it_out_of_addresses(page, guarded):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(guarded.url)
    sign_in(page, "guess")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    sign_in(page)
    expect(page.locator("nav b")).to_have_text(["a-photos", "markup", "words"])
    page.reload()
    expect(page.locator(".tile")).to_have_count(8)
    assert not [url for url in [*asked, page.url] if "reader" in url]


def test_it_shows_any_batch_and_any_of_its_samples_after_each_op(page, guarded, photos):
    files = sorted(photos.glob("*/*.jpg"))
    batches = list(guarded.client.loader("a-photos", epoch=6))
    page.goto(guarded.url)
    sign_in(page)
    expect(page.locator(".tile")).to_have_count(8)
    page.get_by_label("Epoch", exact=True).fill("6")
    page.get_by_label("Step", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".tile small")).to_have_text([files[n].name for n in batches[3].ids])
    page.get_by_label("Next step").click()
    expect(page.locator(".tile b")).to_have_text([files[n].parent.name for n in batches[4].ids])

    page.locator(".tile").nth(2).click()
    expect(page.locator("#traced")).to_contain_text(str(files[batches[4].ids[2]]))
    chain = [op["op"] for op in training(photos).to_dict()["transforms"]]
    expect(page.locator(".stage h3 code")).to_have_text(["image_folder", *chain])
    page.locator(".stage img").last.click()
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 448)
    page.keyboard.press("Escape")

    page.get_by_label("Next step").click()
    expect(page.get_by_label("Epoch", exact=True)).to_have_value("7")
    page.get_by_label("Step", exact=True).fill("5")
    page.keyboard.press("Enter")
    expect(page.locator("#batch")).to_contain_text("there is no step 5")


def test_throughput_and_time_per_op_are_live(page, guarded):
    page.goto(guarded.url)
    sign_in(page)
    expect(page.locator("#verdict")).to_have_text("No trainer is drawing from it now.")
    with guarded.client.loader("a-photos") as loader:
        for _ in zip(range(2000), loader.forever(), strict=False):
            page.wait_for_timeout(20)
            if page.locator("nav .live").count():
                break
        expect(page.locator("nav a").first).to_contain_text(re.compile(r"[1-9][\d,]* samples/s"))
    expect(page.locator("#costs")).to_contain_text(re.compile(r"random_resized_crop[\d.]+ [mµ]s"))


def test_names_and_tokens_stay_text(page, guarded):
    page.goto(f"{guarded.url}/#pipeline=markup")
    sign_in(page)
    expect(page.locator(".tile b")).to_have_text(MARKUP)
    expect(page.locator(".tile small")).to_have_text(f"{MARKUP}.jpg")
    page.locator(".skipped").click()
    expect(page.locator("#traced")).to_contain_text(f"bad{MARKUP}.jpg")
    expect(page.locator(".stage.failed")).to_contain_text("not an image")
    page.get_by_role("link", name="words").click()
    expect(page.locator(".tile").first.locator(".tokens span")).to_have_text(["<b>to</b>", "be"])
    expect(page.locator(".stage").last.locator("[data-id]")).to_have_text(["<b>to</b>", "be"])


def test_the_policy_stops_markup_and_other_origins(browser, server):
    page = browser.new_page()
    policy = page.goto(server.url).headers["content-security-policy"]
    expect(page.locator("#server")).to_contain_text("2 workers")
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch { return true } }")
    page.close()
    allowed = {word for directive in policy.split(";") for word in directive.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert allowed == {"'none'", "'self'", "data:", "'script'"}
