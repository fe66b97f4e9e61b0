"""Advice, and the prices of managed services, as text."""

import json
from collections.abc import Sequence

from estimator.advice.ranking import Advice, cost_of, hours_of
from estimator.answer.launching import options_that_differ
from estimator.answer.managed import managed_offers
from estimator.answer.result import Estimate
from estimator.base.figures import duration, percent
from estimator.base.origins import plain
from estimator.presentation import sentences
from estimator.presentation.rows import Link, Rows
from estimator.scenario import links
from estimator.scenario.keys import LAYOUT

SAFE, ALTERING = "These leave the trained model as it is", "These may alter the trained model"
NOTHING_TO_SAVE = "No change that we know saves more than our error on it."
NOTHING_FITS = "No change that we know makes it fit."
MOST_OPTIONS = 6


def title(advice: Advice) -> str:
    return "; ".join(
        [
            advice.labels[0],
            *(
                label[0].lower() + label[1:] if label[1].islower() or label[1] == " " else label
                for label in advice.labels[1:]
            ),
        ]
    )


def options(job: Estimate, advice: Advice) -> list[str]:
    """Name the change in the user's own stack, or in our keys where we have no settings for that."""
    own = options_that_differ(job, advice.result)
    if own or job.framework != advice.result.framework:
        return [f"{name}: {json.dumps(plain(value)).strip(chr(34))}" for name, value in own.items()]
    before, after = job.layout or {}, advice.result.layout or {}
    keys = advice.keys | {name: after[name] for name in LAYOUT if name in advice.keys and after[name] != before[name]}
    return [
        f"{name}={links.as_text(name, value)}"
        for name, value in keys.items()
        if value is not None and value != job.setup.values.get(name, job.gpus if name == "gpus" else None)
    ]


def settings(job: Estimate, advice: Advice) -> str:
    found = options(job, advice)
    return ", ".join(found[:MOST_OPTIONS]) + (", and more in its launch settings" if len(found) > MOST_OPTIONS else "")


def gain(job: Estimate, advice: Advice) -> str:
    """Say what it saves. For a job that does not fit there is nothing to compare with, so say what it takes."""
    new, money = advice.result, job.setup.money
    cost, old_cost, hours, old_hours = cost_of(new), cost_of(job), hours_of(new), hours_of(job)
    if not job.fits:
        takes = (
            f"{duration(hours)}{f' and {money.amount(cost)}' if cost else ''}"
            if new.has_total
            else f"{money.rate(cost)} a million tokens"
            if cost
            else ""
        )
        return ": ".join(filter(None, (sentences.fit(new), takes)))
    parts = []
    if cost and old_cost and abs(cost / old_cost - 1) >= 0.01:
        amount = (
            f"{money.amount(abs(old_cost - cost))} ({percent(abs(1 - cost / old_cost))})"
            if job.has_total
            else percent(abs(1 - cost / old_cost))
        )
        parts.append(f"saves {amount}" if cost < old_cost else f"costs {amount} more")
    if abs(hours / old_hours - 1) >= 0.01:
        amount = duration(abs(old_hours - hours)) if job.has_total else percent(abs(1 - hours / old_hours))
        parts.append(f"takes {amount} {'less' if hours < old_hours else 'longer'}")
    text = " and ".join(parts) or "leaves more memory to spare"
    return text[0].upper() + text[1:]


def as_lines(job: Estimate, found: Sequence[Advice], with_links: bool = False) -> str:
    lines = []
    for heading, alters in ((SAFE, False), (ALTERING, True)):
        for place, one in enumerate(one for one in found if one.changes_result == alters):
            lines += [] if place else [f"{heading}:"]
            details = filter(None, (settings(job, one), one.result.link if with_links else ""))
            lines += [f"- {title(one)}. {gain(job, one)}.", *(f"    {detail}" for detail in details)]
    return "\n".join(lines) or (NOTHING_TO_SAVE if job.fits else NOTHING_FITS)


def managed(job: Estimate) -> Rows:
    money = job.setup.money
    return [
        {
            "Managed service": Link(price.provider + ("" if price.models else ", by size"), price.url),
            "This job": money.amount(usd),
            "A million tokens": money.rate(price.usd_per_million_tokens),
            "Minimum": money.amount(price.minimum_usd) if price.minimum_usd else "None stated",
            "It bills": price.bills[0].upper()
            + price.bills[1:]
            + ("" if price.tuning else ". LoRA or full is not stated"),
            "As of": price.as_of,
        }
        for price, usd in managed_offers(job)
    ]


def cheapest_managed(job: Estimate) -> str:
    if not (offers := managed_offers(job)):
        return ""
    (price, usd), money = offers[0], job.setup.money
    amount = f"{money.rate(price.usd_per_million_tokens)} a million tokens" if usd is None else money.amount(usd)
    least = f", with a minimum of {money.amount(price.minimum_usd)}" if price.minimum_usd else ""
    listed = "lists" if price.models else "lists a model of this size, and so"
    return (
        f"{price.provider}, a managed service, {listed} this job at {amount} ({price.as_of}{least}). It bills "
        f"{price.bills}."
    )
