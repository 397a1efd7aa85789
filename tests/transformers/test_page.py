"""The page at /, in headless Chromium against a real server."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Page, expect, sync_playwright
from scripted import scripted
from serving import LLAMA, TINY, Server

MARKUP = "<img src=x onerror=\"document.title='ran'\">&amp;\n<b>é"
# Chromium itself resolves this name to loopback, as after DNS rebinding.
REBOUND_HOST = "rebound.test"
COMPLETIONS = "**/v1/completions"
CHAT = "**/v1/chat/completions"
PATIENCE_MS = 30_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "this test needs chromium on PATH"
    with sync_playwright() as playwright:
        rules = f"--host-resolver-rules=MAP {REBOUND_HOST} 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    """It must raise no exception, and break no rule of its content security policy."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def start(unspool_bin):
    servers = []

    def start(*arguments) -> Server:
        servers.append(Server(unspool_bin / "unspool", *arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def server(start):
    return start(LLAMA)


@pytest.fixture(scope="module")
def markup_server(start, tmp_path_factory):
    """Its model writes nothing but MARKUP, which is one token, and has markup for a name."""
    folder = shutil.copytree(LLAMA, tmp_path_factory.mktemp("models") / "<i>tiny")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    spare_id = tokenizer["model"]["vocab"].pop("".join(tokenizer["model"]["merges"].pop()))
    tokenizer["added_tokens"].append(
        tokenizer["added_tokens"][0] | {"id": spare_id, "content": MARKUP, "special": False}
    )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return start(folder, "--logit-bias", f"{spare_id}=100")


def suggestion(page: Page) -> str:
    """The grey text, once it is complete."""
    expect(page.locator("#spoken")).to_contain_text("Suggestion")
    return page.locator("#ghost").text_content()


def code(page: Page) -> str:
    return page.get_by_label("Code").input_value()


def open_editor(page: Page, server: Server, before: str, after: str = "") -> str:
    """Gives the suggestion for a cursor between the two texts, the last key of which was typed."""
    page.goto(server.url)
    expect(page.locator("#server")).to_have_attribute("data-state", "ready")
    page.get_by_role("spinbutton", name="Max tokens").fill("1")
    page.get_by_label("Code").fill(before[:-1] + after)
    page.get_by_label("Code").evaluate("(area, at) => area.setSelectionRange(at, at)", len(before) - 1)
    page.keyboard.type(before[-1])
    return suggestion(page)


def test_a_newcomer_sees_the_models_suggestion_and_its_latency(page, server):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(server.url)
    shown = suggestion(page)

    sent = [request for request in requests if request.method == "POST"][-1].post_data_json
    assert sent.items() >= {"prompt": code(page), "suffix": "", "token_healing": True, "truncate": True}.items()
    reply = server.post("/v1/completions", sent | {"stream": False, "stream_options": None}).json()
    assert shown == reply["choices"][0]["text"].replace("\r", "")
    assert all(request.url.startswith(server.url) for request in requests)
    expect(page.locator("#server")).to_have_text(re.compile(r"llama\s+\S"))

    page.keyboard.press("Control+Enter")
    usage = reply["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] > 0
    expect(page.locator("#cached")).to_have_text(
        f"{usage['prompt_tokens_details']['cached_tokens']} of {usage['prompt_tokens']}"
    )
    expect(page.locator("#generated")).to_contain_text(f"{usage['completion_tokens']} token")
    for figure in ("#first-token", "#total"):
        expect(page.locator(figure)).to_have_text(re.compile(r"[\d.]+ m?s"))


def test_the_settings_reach_the_server_and_a_bad_one_is_named(page, server):
    page.goto(server.url)
    page.get_by_label("Temperature").fill("0.8")
    page.get_by_label("Stop at").select_option("Line end")
    with page.expect_request(lambda request: "seed" in (request.post_data or "")) as sent:
        page.get_by_label("Seed").fill("7")
    expected = {"temperature": 0.8, "top_p": 0.95, "top_k": 40, "seed": 7, "max_tokens": 64, "stop": ["\n"]}
    assert sent.value.post_data_json.items() >= expected.items()

    page.get_by_label("Top-p").fill("1.5")
    expect(page.get_by_role("alert")).to_contain_text("Top-p")
    page.get_by_label("Top-p").fill("1")
    page.get_by_label("Top-k").fill("1e12")
    expect(page.get_by_role("alert")).to_contain_text("top_k")


def test_a_model_with_an_encoder_answers_too(page, start):
    page.goto(start(TINY / "t5").url)
    expect(page.locator("#generated")).to_contain_text("token")
    expect(page.get_by_role("alert")).to_be_empty()


def test_markup_from_the_server_stays_text(page, markup_server):
    assert open_editor(page, markup_server, "x = 1;") == MARKUP
    assert page.locator("main img, b, i").count() == 0
    page.keyboard.press("Tab")
    expect(page.locator("#before")).to_have_text("x = 1;" + MARKUP)
    expect(page.locator("#model")).to_contain_text("<i>tiny")

    page.route(COMPLETIONS, lambda route: route.fulfill(status=500, json={"error": {"message": MARKUP}}))
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_have_text(MARKUP)
    assert page.locator("main img, b, i").count() == 0
    assert page.title() == "unspool"


def test_tab_accepts_in_the_middle_of_the_text_and_is_undone_alone(page, markup_server):
    with page.expect_request(lambda request: '"x = 1;"' in (request.post_data or "")) as sent:
        shown = open_editor(page, markup_server, "x = 1;", "\nbelow")
    assert sent.value.post_data_json["suffix"] == "\nbelow"
    assert page.locator("#mirror").text_content() == f"x = 1;{shown}\nbelow"
    assert page.locator("#gutter").text_content() == "1\n\n2"

    page.keyboard.press("Tab")
    assert code(page) == f"x = 1;{shown}\nbelow"
    page.keyboard.press("Control+z")
    assert code(page) == "x = 1;\nbelow"
    page.keyboard.press("Control+Shift+z")
    assert code(page) == f"x = 1;{shown}\nbelow"


def test_typing_along_keeps_the_suggestion_and_anything_else_drops_it(page, markup_server):
    open_editor(page, markup_server, "x = 1;")
    # From here on nothing is answered, so what is shown is the first suggestion.
    page.route(COMPLETIONS, lambda route: None)
    page.keyboard.type("<img")
    assert suggestion(page) == MARKUP.removeprefix("<img")
    page.keyboard.press("Backspace")
    assert suggestion(page) == MARKUP.removeprefix("<im")

    with page.expect_request(COMPLETIONS) as stale:
        page.keyboard.type("!")
    expect(page.locator("#ghost")).to_be_empty()
    with page.expect_event("requestfailed") as aborted:
        page.keyboard.type("?")
    assert aborted.value == stale.value
    expect(page.get_by_role("alert")).to_be_empty()


def test_escape_dismisses_and_then_tab_leaves_the_editor(page, markup_server):
    open_editor(page, markup_server, "  if x:")
    page.keyboard.press("Escape")
    expect(page.locator("#ghost")).to_be_empty()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Suggest")).to_be_focused()
    assert code(page) == "  if x:"

    page.keyboard.press("Enter")
    assert suggestion(page) == MARKUP
    page.keyboard.press("Enter")
    assert code(page) == "  if x:\n      "


def test_moving_the_cursor_dismisses_and_a_click_lands_where_the_text_was_drawn(page, markup_server):
    open_editor(page, markup_server, "x = 1;", "\nsecond\nthird")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#ghost")).to_be_empty()

    page.keyboard.press("ArrowRight")
    page.keyboard.press("Control+Enter")
    suggestion(page)
    second = page.locator("#after").evaluate("span => [...span.getClientRects()].find(box => box.width > 0).toJSON()")
    page.mouse.click(second["x"] + second["width"] / 2, second["y"] + second["height"] / 2)
    page.keyboard.type("|")
    assert code(page) == "x = 1;\nsec|ond\nthird"


def test_a_narrow_dark_screen_needs_no_keys_and_does_not_scroll_sideways(page, markup_server):
    page.set_viewport_size({"width": 320, "height": 640})
    line = "x" * 100 + ";"
    open_editor(page, markup_server, line)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.get_by_role("button", name="Accept").click()
    assert code(page) == line + MARKUP

    paper = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert min(page.evaluate(paper)) > 200
    page.emulate_media(color_scheme="dark")
    assert max(page.evaluate(paper)) < 50


def test_it_waits_for_the_model_then_asks_for_the_key_and_says_when_the_server_is_gone(page, start):
    locked = start(LLAMA, "--api-key", "sesame")
    loading = {"error": {"message": "the model is loading"}}
    page.route("**/v1/models", lambda route: route.fulfill(status=503, json=loading), times=1)
    page.goto(locked.url)
    expect(page.locator("#server")).to_contain_text("the model is loading")

    key = page.get_by_label("API key")
    expect(key).to_be_focused()
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("refused this key")
    key.fill("sesame")
    key.press("Enter")
    assert suggestion(page)
    expect(key).to_be_hidden()

    locked.stop()
    page.keyboard.type("x")
    expect(page.locator("#server")).to_contain_text("Not connected")


@pytest.mark.parametrize(
    ("last_line", "message"),
    [('data: {"error":{"message":"the device failed"}}\n\n', "the device failed"), ("", "connection closed")],
)
def test_a_stream_that_breaks_off_is_an_error_and_no_suggestion(page, server, last_line, message):
    stream = 'data: {"choices":[{"text":"half"}]}\n\n' + last_line
    page.route(COMPLETIONS, lambda route: route.fulfill(content_type="text/event-stream", body=stream))
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.locator("#ghost")).to_be_empty()


@pytest.fixture
def other_origin(tmp_path):
    (tmp_path / "index.html").write_text("<title>Another site</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_from_another_origin_can_neither_read_nor_start_a_completion(page, start, other_origin):
    server = start(LLAMA)
    fetch = "([url, options]) => fetch(url, options).then(reply => reply.status, () => 'blocked')"
    url = f"{server.url}/v1/completions"
    post = {"method": "POST", "body": json.dumps({"prompt": "the", "max_tokens": 1})}
    as_json = post | {"headers": {"Content-Type": "application/json"}}

    page.goto(other_origin)
    assert page.evaluate(fetch, [f"{server.url}/v1/models", {}]) == "blocked"
    assert page.evaluate(fetch, [url, as_json]) == "blocked"
    # A browser sends these without asking first, and only hides the reply.
    assert page.evaluate(fetch, [url, post]) == "blocked"
    assert page.evaluate(fetch, [url, post | {"mode": "no-cors", "referrerPolicy": "no-referrer"}]) in (0, "blocked")
    assert page.goto(f"http://{REBOUND_HOST}:{server.port}/").status == 403
    assert server.metrics()["unspool_prompt_tokens_total"] == 0

    page.goto(server.url)
    assert page.evaluate(fetch, [url, as_json]) == 200
    assert server.metrics()["unspool_prompt_tokens_total"] > 0


def say(page: Page, text: str) -> dict:
    """Gives the request."""
    page.get_by_label("Message").fill(text)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def test_a_chat_keeps_its_turns_and_all_of_its_text_stays_text(page, start, tmp_path):
    server = start(scripted(tmp_path, f"<think><u>hm</think>{MARKUP}"))
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(server.url)
    page.get_by_role("link", name="Chat").click()
    expect(page.get_by_label("Message")).to_be_focused()
    expect(page.get_by_label("Code")).to_be_hidden()
    page.get_by_label("System prompt").fill("Be brief.")
    first = say(page, MARKUP)["messages"]
    assert first == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": MARKUP}]
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    assert page.locator("#turns .text").all_text_contents() == [MARKUP, MARKUP]
    page.get_by_text("Reasoning").last.click()
    expect(page.get_by_text("<u>hm")).to_be_visible()

    said = {"role": "assistant", "content": MARKUP, "reasoning_content": "<u>hm"}
    assert say(page, "x" * 200)["messages"] == [*first, said, {"role": "user", "content": "x" * 200}]
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    expect(page.locator("#cached")).to_have_text(re.compile(r"^[1-9]\d* of"))
    assert (page.locator("main img, b, u").count(), page.title()) == (0, "unspool")
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("log")).to_be_empty()
    assert say(page, MARKUP)["messages"] == first


def test_among_several_models_the_header_names_the_one_that_answers(page, start, tmp_path):
    server = start(LLAMA, scripted(tmp_path, "Hi."))
    page.goto(f"{server.url}/#chat")
    expect(page.locator("#server")).to_have_attribute("data-state", "ready")
    answerer = server.post("/v1/chat/completions", say(page, "Go") | {"stream": False, "stream_options": None})
    expect(page.locator(".assistant")).to_contain_text("Hi.")
    assert page.locator("#model").text_content() == answerer.json()["model"] == "scripted"

    for link, model in ("Complete", "llama"), ("Chat", "scripted"):
        page.get_by_role("link", name=link).click()
        expect(page.locator("#model")).to_have_text(model)


def test_stop_ends_a_reply_on_the_server_and_keeps_what_came(page, start, tmp_path):
    model = scripted(tmp_path, "On and on.", context=1 << 18)
    # After its text it repeats a special token, which shows nothing, and never starts again with token 256.
    silent = json.loads((model / "config.json").read_text())["eos_token_id"] + 1
    endless = ["--min-tokens", 200_000, "--logit-bias", f"{silent}=1", "--bad-words", f"[{silent},256]"]
    server = start(model, "--context", 1 << 18, *endless)
    page.goto(f"{server.url}/#chat")
    say(page, "Go")
    expect(page.locator(".assistant")).to_contain_text("On and on.")
    page.keyboard.press("Escape")
    expect(page.locator(".assistant .note")).to_have_text("Stopped")
    server.wait_for_log("/v1/chat/completions 499")
    assert say(page, "Again")["messages"][1]["content"].startswith("On and on.")


def test_a_message_that_is_refused_is_not_lost(page, server):
    page.goto(f"{server.url}/#chat")
    expect(page.locator("#server")).to_have_attribute("data-state", "ready")
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("chat template")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(page.get_by_role("log")).to_be_empty()
