"""One optimizer step on a given layout: its FLOPs, memory and time. It never sees a scenario."""
