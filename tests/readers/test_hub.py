"""Against a stand-in for the hub on localhost."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from estimator import InputError
from estimator.architecture.configs import MAX_CONFIG_BYTES, read_config
from estimator.readers import hub
from tests.samples import LLAMA_CONFIG, LLAMA_PARAMS

REPLIES = {
    "open": (200, None, json.dumps(LLAMA_CONFIG).encode()),
    "gated": (401, "GatedRepo", b""),
    "missing": (401, "RepoNotFound", b""),
    "empty": (404, "EntryNotFound", b""),
    "renamed": (307, None, b""),
    "old": (404, "RevisionNotFound", b""),
    "down": (503, None, b""),
    "huge": (200, None, b" " * 3 * MAX_CONFIG_BYTES),
}


@pytest.fixture
def requests(monkeypatch):
    seen = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers.get("Authorization")))
            if (name := self.path.split("/")[2]) == "slow":
                return time.sleep(2)
            if name == "drip":  # each byte comes within the client's own time-out
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
                with suppress(OSError):
                    for _ in range(10):
                        self.wfile.write(b" ")
                        time.sleep(0.3)
                return None
            status, code, body = REPLIES[name]
            self.send_response(status)
            self.send_header("Location", "/team/open/resolve/abc/config.json")
            self.send_header("X-Error-Code", code or "")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("HF_TOKEN", "the-hosts-own")
    yield seen
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("team/open", "main"),
        (" https://huggingface.co/team/open/tree/main ", "main"),
        ("huggingface.co/team/open/tree/v2", "v2"),
        ("https://huggingface.co/team/open/tree/v2/llm", "v2/llm"),
        ("hf.co/team/open/resolve/v2/config.json?download=true", "v2"),
        ("https://huggingface.co/team/open?library=transformers", "main"),
    ],
)
def test_one_file_is_fetched_without_the_hosts_token(requests, address, path):
    assert read_config(hub.fetch_config(address)).total_params == LLAMA_PARAMS
    assert requests == [(f"/team/open/resolve/{path}/config.json", None)]


def test_a_redirect_is_followed(requests):
    assert read_config(hub.fetch_config("team/renamed")).total_params == LLAMA_PARAMS


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gated", "is gated"),
        ("missing", "is missing"),
        ("empty", "has no config"),
        ("down", "is unreachable"),
        ("old/tree/v9", "has no revision 'v9'"),
        ("slow", "(did not arrive|is unreachable)"),
        ("drip", "did not arrive within 1"),
    ],
)
def test_the_message_says_which_and_suggests_the_upload(requests, name, reason):
    with pytest.raises(InputError, match=f"{reason}.*Upload"):
        hub.fetch_config(f"team/{name}")


def test_a_huge_file_is_not_read_to_its_end(requests):
    assert MAX_CONFIG_BYTES < len(hub.fetch_config("team/huge")) < 2 * MAX_CONFIG_BYTES


@pytest.mark.parametrize(
    "repository", ["../up", "a/b/../c", "https://elsewhere.example/team/open", "team/open?x=1", ""]
)
def test_what_is_not_an_id_is_never_requested(requests, repository):
    with pytest.raises(InputError, match="not a Hugging Face id"):
        hub.fetch_config(repository)
    assert requests == []
