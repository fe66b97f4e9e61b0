"""Fetch one model's config.json from Hugging Face. Nothing else is fetched, no token is sent and no code runs."""

import re
import time

from estimator.architecture.configs import MAX_CONFIG_BYTES
from estimator.base.errors import InputError, quoted

TIMEOUT_SECONDS = 8
_ID = re.compile(
    r"(?:https?://(?:huggingface|hf)\.co/)?([\w-][\w.-]{0,95}(?:/[\w-][\w.-]{0,95})?)(?:/(?:tree|blob)/main.*|/)?",
    re.ASCII,
)


def fetch_config(repository: str) -> bytes:
    """`repository` is an id such as openai-community/gpt2, or its page's address."""
    from huggingface_hub import errors, get_session, hf_hub_url
    from huggingface_hub.utils import hf_raise_for_status

    if not (found := _ID.fullmatch(repository.strip())):
        raise InputError(f"{quoted(repository)} is not a Hugging Face id such as openai-community/gpt2", "config")
    data, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    try:
        url = hf_hub_url(found[1], "config.json")
        with get_session().stream("GET", url, timeout=TIMEOUT_SECONDS, follow_redirects=True) as response:
            hf_raise_for_status(response)
            for chunk in response.iter_bytes():
                if len(data := data + chunk) > MAX_CONFIG_BYTES:
                    break
                if time.monotonic() > deadline:
                    raise TimeoutError
        return data
    except errors.GatedRepoError:
        reason = "is gated: it needs a login"
    except errors.RemoteEntryNotFoundError:
        reason = "has no config.json"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = "is missing or private"
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        reason = "is missing or private" if status in (401, 403, 404) else f"is unreachable (HTTP {status})"
    except Exception:  # the HTTP client's own errors: no network, a time-out, or offline mode
        reason = "is unreachable from this host"
    raise InputError(f"{quoted(found[1])} {reason}. Upload its config.json instead.", "config")
