"""Where the app's scripts and catalogs lie: inside the package once installed, else in the checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parent
CATALOGS = ROOT / "catalogs"
