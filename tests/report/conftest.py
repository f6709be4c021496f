import pytest

from tests.support.servers import program


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Opens a report with no network. A script error, a refusal by its policy or a request fails the test."""
    contexts, problems = [], []

    def open_page(path, **options):
        contexts.append(
            browser.new_context(offline=True, **{"viewport": {"width": 1280, "height": 900}, **options})
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(180_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        if options.get("java_script_enabled", True):
            assert page.wait_for_selector("body[data-state]").get_attribute("data-state") == "ready", problems
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
