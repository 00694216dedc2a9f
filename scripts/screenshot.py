"""Takes docs/images/page.png from a running station, as a dented part goes by.

trt3dad serve trt3dad-demo/bracket.bank --source sim &
python scripts/screenshot.py
"""

import shutil
import sys

from playwright.sync_api import sync_playwright

FREEZE_ON_A_DENT = """() => {
    const text = (selector) => document.querySelector(selector).textContent;
    const pictured = text("#part-name").startsWith(`${text("#view figcaption")} `);
    const found = document.querySelector("#scores i:nth-child(50)") && pictured && /^dent[^;]*$/.test(text("#reason"));
    if (found) {
        window.fetch = () => new Promise(() => {});
        document.getElementById = () => document.createElement("div");  // so that no timer changes the page
    }
    return found;
}"""

with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
    page = browser.new_page(viewport={"width": 1600, "height": 900})
    page.goto(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8321")
    page.wait_for_function(FREEZE_ON_A_DENT, polling=30, timeout=300_000)
    page.screenshot(path="docs/images/page.png")
