"""Against a stand-in for the hub on localhost."""

import json
import threading
import time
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
            status, code, body = REPLIES[name]
            self.send_response(status)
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


@pytest.mark.parametrize("repository", ["team/open", " https://huggingface.co/team/open/tree/main "])
def test_one_file_is_fetched_without_the_hosts_token(requests, repository):
    assert read_config(hub.fetch_config(repository)).total_params == LLAMA_PARAMS
    assert requests == [("/team/open/resolve/main/config.json", None)]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gated", "is gated"),
        ("missing", "is missing"),
        ("empty", "has no config"),
        ("down", "is unreachable"),
        ("slow", "is unreachable"),
    ],
)
def test_the_message_says_which_and_suggests_the_upload(requests, name, reason):
    with pytest.raises(InputError, match=f"{reason}.*Upload"):
        hub.fetch_config(f"team/{name}")


def test_a_huge_file_is_not_read_to_its_end(requests):
    assert MAX_CONFIG_BYTES < len(hub.fetch_config("team/huge")) < 2 * MAX_CONFIG_BYTES


@pytest.mark.parametrize("repository", ["../up", "a/b/c", "team/open?x=1", ""])
def test_what_is_not_an_id_is_never_requested(requests, repository):
    with pytest.raises(InputError, match="not a Hugging Face id"):
        hub.fetch_config(repository)
    assert requests == []
