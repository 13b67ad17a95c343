"""The page, in a real browser."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.pictures import PAINTING, PHOTO

CHROMIUM = shutil.which("chromium")


@contextlib.contextmanager
def serving(uploads, python=sys.executable):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = python, "-m", "demitasse", "serve", "--port", str(port), "--device", "cpu"
    environment = os.environ | {"GRADIO_TEMP_DIR": str(uploads)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("uploads")) as found:
        yield found


def paint_and_download(page, words, stops=False):
    page.get_by_role("button", name="Paint", exact=True).click()
    if stops:
        expect(page.locator("#status input, #status textarea")).to_have_value(re.compile("% done"), timeout=180_000)
        page.get_by_role("button", name="Stop").click()
    expect(page.locator("#status input, #status textarea")).to_have_value(words, timeout=180_000)
    with page.expect_download() as download:
        page.get_by_text("Download", exact=True).click()
    return Image.open(download.value.path()), download.value.suggested_filename


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_from_upload_to_download_with_no_other_host(address, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.save(tmp_path / "my photo.jpg", exif=exif)
    PAINTING.save(tmp_path / "painting.png")
    with sync_playwright() as playwright:
        page, elsewhere = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.route(
            lambda url: not url.startswith(address), lambda route: (elsewhere.append(route.request.url), route.abort())
        )
        page.goto(address)
        for name, file in ("photograph", "my photo.jpg"), ("painting", "painting.png"):
            page.locator(f"#{name} input[type=file]").set_input_files(tmp_path / file)
            expect(page.locator(f"#{name} img")).to_be_visible(timeout=60_000)
        page.get_by_label("number input for Size").fill("64")
        picture, name = paint_and_download(page, "Done.")
        assert picture.size == (43, 64) and name == "my photo_painting.png"
        expect(page.locator("#view img")).to_have_count(2)
        page.get_by_label("number input for Size").fill("320")
        page.locator(".gallery-item, .tr-body").first.click()
        expect(page.locator("#photograph img")).to_have_attribute("src", re.compile("coffee"), timeout=60_000)
        assert paint_and_download(page, "Stopped.", stops=True)[0].size == (320, 213)
    assert not elsewhere


@pytest.mark.parametrize(
    ("path", "headers", "size", "status"),
    [
        ("/config", {"Host": "other.invalid"}, None, 400),
        ("/config", {"Origin": "http://other.invalid"}, None, 403),
        ("/gradio_api/upload", {"Content-Type": "multipart/form-data; boundary=b"}, 51 << 20, 413),
    ],
)
def test_other_sites_and_large_uploads_are_refused(address, path, headers, size, status):
    head = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'
    request = urllib.request.Request(address + path, size and head + bytes(size) + b"\r\n--b--\r\n", headers)
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refusal.value.code == status
