"""Open the app on this machine alone."""

from collections.abc import Sequence

from estimator.base.paths import ROOT


def launch(options: Sequence[str]) -> int:
    """`options` are Streamlit's own, such as --server.port=8600; they override ours."""
    from streamlit.web.cli import main

    private = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    return main(["run", str(ROOT / "streamlit_app.py"), *private, *options], prog_name="streamlit")
