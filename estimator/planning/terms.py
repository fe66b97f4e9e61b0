"""What a plan is asked beside the job itself. These are keys of a Plan link and of the `plan` command."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from estimator.base.errors import quoted
from estimator.base.parsing import LOWER, Count, Number, Usd, number
from estimator.scenario import links
from estimator.scenario.form import Form, field
from estimator.scenario.keys import MAX_GPUS
from estimator.scenario.scenario import Scenario

PAGE = "plan"
MAX_PRICE = 10_000


def _joined(value: Any) -> Any:
    """Python callers may pass a list of ids, or a dict of prices."""
    if isinstance(value, dict):
        return ",".join(f"{gpu}:{price}" for gpu, price in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,;]", text.lower()) if item.strip()]


def _prices(text: str) -> dict[str, float]:
    found = {}
    for item in _items(text):
        gpu, colon, price = item.replace("=", ":").partition(":")
        if not colon or not 0 <= number(price, "$") <= MAX_PRICE:
            raise ValueError(f"{quoted(item)} is not an accelerator and its price, such as h100-sxm:2.10")
        found[gpu.strip()] = number(price, "$")
    return found


Listed = Annotated[str, Field(max_length=2000), BeforeValidator(_joined)]
Ids = Annotated[Listed, AfterValidator(lambda text: ",".join(dict.fromkeys(_items(text))))]
Prices = Annotated[Listed, AfterValidator(lambda text: _joined(_prices(text)))]


class Terms(Form):
    question: Annotated[Literal["options", "size", "reservation"], LOWER] | None = field(
        "Question", "Options for a job (the default), the size that a budget buys, or a reservation's check."
    )
    deadline_days: Number | None = field("Deadline, days", "Met at P90: by nine projects in ten.", 0.001, 10_000)
    budget_usd: Usd | None = field("Budget, USD", "GPU rental only, such as 200K. Met at P90.", 1, 1e12)
    only: Ids | None = field("Accelerators you can get", "By default, all that can be rented.")
    max_gpus: Count | None = field("Most GPUs", "A cap on the count.", 1, MAX_GPUS)
    prices: Prices | None = field("Your prices", "USD per GPU-hour, such as h100-sxm:2.10, b200:4.50.")
    served_tokens: Number | None = field("Tokens to serve", "Over the model's life, such as 5T.", 1, 1e18)
    law: Annotated[Literal["epoch", "hoffmann"], LOWER] | None = field(
        "Scaling law", "How loss falls with size and tokens. Epoch's fit (the default) matches Chinchilla's own ratio."
    )
    reserved_gpus: Count | None = field("Reserved GPUs", "Those that the job runs on, spares apart.", 1, MAX_GPUS)
    reserved_days: Number | None = field("Reserved days", "The length of the commitment.", 0.01, 10_000)
    reserved_price: Usd | None = field("Reserved rate, USD", "Per GPU-hour, billed whether used or not.", 0, MAX_PRICE)
    spare_nodes: Count | None = field("Spare nodes", "Billed as well, and idle until a node fails.", 0, 100_000)

    @property
    def own_prices(self) -> dict[str, float]:
        return _prices(self.prices or "")

    @property
    def only_gpus(self) -> list[str]:
        return _items(self.only or "")


def split(fields: Mapping[str, Any]) -> tuple[dict[str, Any], Terms]:
    """The scenario's fields, and the terms."""
    terms = {name: value for name, value in fields.items() if name in Terms.model_fields}
    return {name: value for name, value in fields.items() if name not in terms}, Terms.parse(terms)


def query(scenario: Scenario, terms: Terms) -> dict[str, str]:
    return links.query(scenario) | {name: links.as_text(name, value) for name, value in terms.typed.items()}


def open_keys(keys: Mapping[str, str], notes: list[str]) -> tuple[links.Opened, Terms]:
    terms, refusals = links.sound(Terms, {key: value for key, value in keys.items() if key in Terms.model_fields})
    job = links.open_keys(PAGE, {key: value for key, value in keys.items() if key not in Terms.model_fields}, notes)
    return job._replace(refusals=job.refusals + refusals), terms


def read_link(link: str) -> tuple[Scenario, Terms, list[str]]:
    """A link to the Plan page or to a scenario. A bad value is an error."""
    page, pairs = links.split(link)
    opened, terms = open_keys(*links.tidy(pairs)) if page == PAGE else (links.read(link), Terms.parse({}))
    if opened.refusals:
        raise opened.refusals[0]
    return opened.scenario, terms, opened.notes
