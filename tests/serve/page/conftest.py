"""The page in headless Chromium, against real stations."""

import shutil

import numpy as np
import pytest

from tests.serve.harness import PATIENCE_S, upload
from trt3dad.runtime.result import CheckScore, Result
from trt3dad.runtime.scan import PointCloud


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed; .ci/system.sh installs it")
    playwright.expect.set_options(timeout=1000 * PATIENCE_S)
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It must end with no error in its scripts, and have asked only the station for anything."""
    with browser.new_context(viewport={"width": 1600, "height": 900}, has_touch=True) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page, errors, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert not errors
    assert all(url.removeprefix("blob:").startswith(("http://127.0.0.1:", "data:")) for url in asked)


@pytest.fixture
def tell(monkeypatch):
    """`tell(served, "reject", reason=...)` has a station give that result at once, and returns its record."""
    from trt3dad.runtime.detector import Detector

    results = {}

    def inspect(self, scan, *, source="", maps=False):
        scores = np.zeros(len(scan), np.float32) if maps else None
        return results[len(scan)].model_copy(update={"point_scores": scores})

    def tell(served, verdict, name="part.npz", **fields):
        score = {"pass": 0.5, "reject": 2.0}.get(verdict)
        checks = dict.fromkeys(("identity", "surface"), CheckScore(score=0.5, limit=1)) if score else {}
        checks |= {"shape": CheckScore(score=score, limit=1)} if score else {}
        points = 200 + len(results)
        results[points] = Result(verdict=verdict, score=score, checks=checks, **fields)
        return upload(served.http, PointCloud(np.random.default_rng(0).random((points, 3))), name).json()

    monkeypatch.setattr(Detector, "inspect", inspect)
    return tell
