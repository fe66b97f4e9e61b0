"""python -m checkers STACK FOLDER TINY

Takes each job in a folder through its stack's own checks, in that stack's environment. It leaves in the job's folder
the batch that the stack understood, or why it refused.
"""

import json
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

stack, jobs, tiny = sys.argv[1:]
check = import_module(f"checkers.for_{stack.replace('-', '_')}").check
for folder in sorted(Path(jobs).iterdir()):
    os.chdir(folder)
    try:
        found = {"batch": check(SimpleNamespace(**json.loads(Path("job.json").read_text()), tiny=Path(tiny)))}
    except (Exception, SystemExit):
        found = {"refused": traceback.format_exc(limit=-4)}
    Path("found.json").write_text(json.dumps(found))
