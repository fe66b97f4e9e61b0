"""The estimate, with its warnings, margins, fixes and sweeps."""
