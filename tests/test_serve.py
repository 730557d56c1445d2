"""The server, on a port of this machine: its API, what it refuses, and its page in a real browser."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Event

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny import build_with_ratio
from transformers import pipeline

from maskgan_hf.serving import api, serve

JSON = {"Content-Type": "application/json"}
MARKUP = '<img src=x onerror="document.title=1"> ${document.title=2} {{value}} **bold** `a`'


@pytest.fixture(scope="module")
def fill():
    return pipeline("text-infilling", model=build_with_ratio("lstm")[0])


@pytest.fixture(scope="module")
def page(fill):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    page = serve(fill, port=port, max_work=200, block=False)
    yield page
    page.close()


def ask(page, body=None, path="/fill", headers=JSON, method="POST"):
    connection = HTTPConnection("127.0.0.1", page.server_port, timeout=120)
    connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_the_api_gives_the_pipelines_results(page, fill):
    row = {"text": "A <blank> sat on <blank>.", "blanks": [{"candidates": ["cat", "dog"]}, {"pattern": "[a-c]+"}]}
    status, body = ask(page, row | {"num_return_sequences": 2, "explain": True})
    results = json.loads(body)
    assert status == 200
    assert 0 <= results[0].pop("tokens")[0]["discriminator"] <= 1
    assert results == fill(row, num_return_sequences=2)


def test_it_listens_on_loopback_and_reports_to_nobody(page):
    assert (page.server_name, page.share, page.analytics_enabled) == ("127.0.0.1", False, False)
    assert ask(page, {"text": "a <blank>"}, headers=JSON | {"Host": "elsewhere.example"})[0] == 400


def test_sixteen_clients_are_answered_together_and_a_failure_is_one_clients_alone(page, fill, monkeypatch):
    prompts = [f"The {'old ' * number}<blank> sat." for number in range(16)]
    expected, sizes, checked, all_in = fill(prompts), [], [], Event()
    attempt, check = fill.attempt, fill.check

    def counting(row, **options):
        check(row, **options)
        checked.append(row)
        if len(checked) == len(prompts):
            all_in.set()

    def held_back(requests, **options):
        all_in.wait(60)
        sizes.append(len(requests))
        if any(request.prompt.kept[0] == "The old " for request in requests):
            raise ValueError("this one fails")
        return attempt(requests, **options)

    monkeypatch.setattr(fill, "check", counting)
    monkeypatch.setattr(fill, "attempt", held_back)
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda text: ask(page, {"text": text}), prompts))
    assert max(sizes) > 1
    assert answers.pop(1) == (400, b'{"error": "this one fails"}')
    del expected[1]
    assert [json.loads(body)[0]["sequence"] for _, body in answers] == [best["sequence"] for (best,) in expected]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"text": "none"}, "has no blank"),
        ({"text": "a" * 10_000_001}, "the limit is 10,000,000"),
        ({"text": "<blank> " * 10_001}, "limit of 10,000"),
        ({"text": "<blank:100>"}, "--max_work"),
        ({"text": "<blank> " * 9, "candidates": ["a"] * 30, "num_return_sequences": 1}, "--max_work"),
        ({"text": "<blank>", "blanks": 3}, "a list of dicts"),
        ({"text": "<blank>", "beams": 2}, "Did you mean num_beams"),
        ({"text": "<blank>", "self": 2}, "Unknown option"),
        ({"text": "a", "blank_pattern": "a"}, "cannot be set"),
        ({"text": 3}, "a prompt is a string"),
        (["a <blank>"], "one object"),
        (b"{", "not JSON"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_gets_its_message_and_the_server_lives_on(page, body, message):
    status, answer = ask(page, body)
    assert status == 400
    assert message in json.loads(answer)["error"]
    assert ask(page, {"text": "a \ud83d <blank>"})[0] == 200


def test_forms_huge_requests_and_files_are_refused(page, tmp_path, monkeypatch):
    assert ask(page, b"text=a", headers={"Content-Type": "text/plain"})[0] == 415
    monkeypatch.setattr(api, "MAX_BYTES", 10)
    assert ask(page, {"text": "a <blank>"})[0] == 413
    (tmp_path / "secret.txt").write_text("mine")
    for path in ("/gradio_api/file=", "/gradio_api/file/", "/file=", "/static/../../../../../../../..", "/assets/"):
        assert b"mine" not in ask(page, path=f"{path}{tmp_path}/secret.txt", method="GET")[1]
    assert ask(page, b"", path="/gradio_api/upload")[0] == 404


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(page):
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        outside = []

        def only_this_server(route):
            if route.request.url.startswith(page.local_url):
                route.continue_()
            else:
                outside.append(route.request.url)
                route.abort()

        tab.route("**/*", only_this_server)
        expect.set_options(timeout=90_000)
        tab.goto(page.local_url, timeout=90_000)
        results = tab.locator("#results")
        tab.get_by_role("button", name="A time").click()
        expect(results.locator("mark")).to_have_count(3)
        expect(results.locator("mark").first).to_contain_text(":")
        expect(results).to_contain_text("The discriminator's chance")

        tab.get_by_label("Pattern").fill("")
        tab.get_by_label("Text").fill(f"{MARKUP} <blank:1>")
        tab.get_by_role("button", name="Fill").click()
        expect(results.locator(".filled").first).to_contain_text(MARKUP)
        tab.get_by_label("Text").fill(MARKUP)
        tab.get_by_role("button", name="Fill").click()
        expect(results.get_by_role("alert")).to_contain_text("has no blank")
        assert results.locator("img, strong").count() == 0
        assert tab.title() == "Fill in the blanks"
        assert not outside
