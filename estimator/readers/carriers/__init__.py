"""The forms that a job's options are carried in. No stack's own options stand here.

A module is found by itself, and defines:

    claims(text) -> Claim                 whether the text is of its kind
    options_of(text) -> list[Options]     the flat options of each program in it
"""

from importlib import import_module
from pkgutil import iter_modules

from estimator.stacks.base.options import Options

MAX_VALUES = 50_000  # in one config, with every alias written out


def options_in(text: str) -> list[Options]:
    """Parse a text with the carrier that has the best claim to it. Nothing in it is run."""
    carriers = [
        import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__) if module.name[0] != "_"
    ]
    claim, carrier = max(((one.claims(text), one) for one in carriers), key=lambda pair: pair[0])
    return carrier.options_of(text) if claim else []
