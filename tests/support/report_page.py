"""Reads a report's page as a person would."""


def text_of(page, selector):
    return " ".join(page.inner_text(selector).split())


def rows_of(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def traces_of(page, selector):
    """What plotly drew, by each trace's name or else its type."""
    traces = page.locator(selector).first.evaluate("chart => chart.data")
    return {trace.get("name", trace["type"]): trace for trace in traces}


def open_task(page, search):
    """The first task that the search finds."""
    page.fill("#task-search", search)
    page.click("#task-table tbody a")
    page.wait_for_selector("dialog[open]")


def close_task(page):
    page.click("dialog button")
    page.wait_for_function("() => !location.hash.startsWith('#task-')")
