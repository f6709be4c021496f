import pytest

from otel_wf.report.html import write_report
from tests.support.servers import program


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox-esr", marks=pytest.mark.long)])
def browser(request):
    """Debian's Firefox lacks Playwright's patches, so it is driven through WebDriver BiDi."""
    sync_api = pytest.importorskip("playwright.sync_api")
    path = program(request.param)
    with sync_api.sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=path)
        else:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)


@pytest.fixture
def open_report(browser):
    """Opens a report with no network. A script error, a refusal by its policy or a request fails the test."""
    contexts, problems = [], []

    def open_page(path, **options):
        contexts.append(
            browser.new_context(offline=True, **{"viewport": {"width": 1280, "height": 900}, **options})
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)  # It only keeps a broken test from hanging.
        page.on("pageerror", lambda error: problems.append(error))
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


@pytest.fixture
def page_of(open_report, tmp_path):
    def write_and_open(recording, **options):
        write_report(recording, tmp_path / "report.html", **options)
        return open_report(tmp_path / "report.html")

    return write_and_open
