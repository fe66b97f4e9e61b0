"""The pages without a browser."""

import html
import json
import re
from urllib.parse import parse_qsl

import pytest
from streamlit.testing.v1 import AppTest

from estimator import estimate
from estimator.base.figures import usd
from estimator.exports.data import Named, to_json
from tests.samples import LLAMA_CONFIG, WORKED, WORKED_LINK
from tests.server import ROOT

TABS = ("Time and cost", "Memory and layout", "Speed", "Why this number", "More figures")


class Page:
    def __init__(self, link):
        self.name, _, query = link.strip("/").partition("?")
        self.app = AppTest.from_file(str(ROOT / "streamlit_app.py"), default_timeout=60)
        self.app.switch_page(f"pages/{self.name}.py")
        self.app.query_params.update(parse_qsl(query))
        self.run()

    def run(self, **state):
        for key, value in state.items():
            self.app.session_state[key] = value
        assert not self.app.run().exception
        return self

    def set(self, field, value):
        self.app.get_by_key(f"{self.name}.{field}").set_value(value)
        return self.run()

    def upload(self, field, data):
        self.app.get_by_key(f"{self.name}.{field}").upload("file", data)
        return self.run()

    def press(self, label):
        next(button for button in self.app.button if button.label.startswith(label)).click()
        return self.run()

    @property
    def text(self):
        return html.unescape(re.sub("<[^>]+>", "", " ".join(element.proto.body for element in self.app.get("html"))))

    @property
    def cards(self):
        return {card.label: card.value.replace("\\", "") for card in self.app.metric}

    @property
    def keys(self):
        return {key: value[0] if isinstance(value, list) else value for key, value in self.app.query_params.items()}


@pytest.mark.parametrize(
    "link",
    [
        "/pretraining",
        "/pretraining?peak_tflops=312&mfu_pct=40",
        "/pretraining?model=deepseek-v3&gpus=8&precision=fp8&price=0",
        "/post-training?stage=dpo&tuning=qlora&gpu=dgx-spark&lengths=600x9",
        "/post-training?stage=grpo&tuning=full&placement=async",
    ],
)
def test_every_tab_section_and_group_draws(link):
    page = Page(link)
    folds = [f"{page.name}{part}" for part in ("_trail", "_calibration", "_reference_runs", ".how", ".advanced")]
    tabs = [*TABS, "LoRA or full?" if page.name == "post-training" else TABS[0]]
    for tab, group in zip(tabs, ("General", "Training", "Layout", "Cluster", "Failures", "Pilot"), strict=True):
        page.run(**dict.fromkeys([*folds, "layouts"], True), **{f"{page.name}.tab": tab, f"{page.name}.group": group})
        assert page.cards["Cost"] == usd(estimate(link).cost_usd)
    assert "Unit check" in page.text


def test_folded_parts_are_not_computed():
    assert not re.search("Unit check|Implied MFU|Our prediction", Page("/pretraining").text)


def test_a_bad_field_is_named_and_the_rest_stay():
    page = Page(WORKED_LINK).set("tokens", "lots")
    assert ("tokens: 'lots'" in page.text, page.cards["Wall time"], page.keys["tokens"]) == (True, "15.2 days", "2T")
    assert "lots" not in page.set("tokens", "4T").text
    assert page.cards["Wall time"] == "30.4 days"


def test_a_bad_value_in_a_link_is_named_and_the_rest_stay():
    page = Page(f"{WORKED_LINK}&seq_len=-1")
    assert ("Dropped from the link: seq_len" in page.text, page.cards["Wall time"]) == (True, "15.2 days")


@pytest.mark.parametrize("field", ["gpu", "model"])
def test_an_unknown_id_is_never_replaced(field):
    page = Page(f"/pretraining?{field}=unheard&tokens=3T")
    assert (f"{field}: 'unheard' is not in this host's catalog" in page.text, page.cards) == (True, {})
    assert (bool(page.press("Clear").cards), page.keys["tokens"]) == (True, "3T")


def test_a_new_gpu_brings_its_own_price_but_keeps_a_typed_one():
    assert Page("/pretraining?auto.price=1").set("gpu", "b200").keys["auto.price"] == str(estimate(gpu="b200").price)
    assert Page("/pretraining?price=1").set("gpu", "b200").keys["price"] == "1"


def test_a_preset_keeps_mfu_and_price():
    keys = Page(WORKED_LINK).set("preset", "Llama 3.1 405B").keys
    assert [keys[key] for key in ("model", "tokens", "gpus", "mfu_pct", "price")] == [
        "llama-3.1-405b",
        "15.6T",
        "16384",
        "40",
        "2",
    ]


def test_the_chinchilla_button_and_the_checkpoint_switch():
    page = Page(WORKED_LINK).press("Set 20")
    assert page.keys["tokens"] == "140B"
    figures = {"pretraining.tab": "More figures"}
    assert "Chinchilla tokens" in page.run(**figures).text
    assert "Chinchilla tokens" not in page.set("from_checkpoint", True).run(**figures).text


def test_picking_an_approach_refills_defaults_and_keeps_what_was_typed():
    keys = Page("/post-training").set("epochs", "3").set("tuning", "full").keys
    assert (keys["epochs"], keys["auto.tokens"], keys["auto.seq_len"]) == ("3", "400M", "8192")


def test_tokens_are_set_aside_for_grpo_and_come_back():
    page = Page("/post-training?tokens=55M").set("stage", "grpo")
    assert (bool(page.cards), "tokens" in page.keys) == (True, False)
    page.set("steps", "7").set("stage", "sft")
    assert (page.keys["tokens"], "steps" in page.keys) == ("55M", False)


def test_the_recipe_is_one_click_away():
    assert (
        "Verified by a published run"
        in Page("/post-training?model=nemotron-3-super-120b").press("Use the verified").text
    )


def test_pins_in_a_link_are_never_out_of_sight():
    page = Page("/pretraining?tp=2&cost_buffer_pct=50")
    assert "Also set: TP 2, Cost buffer, % 50" in page.text
    assert "tp" not in page.press("Clear these").keys


def test_a_pasted_config_is_shown_as_understood_and_a_bad_one_loses_nothing():
    page = Page("/pretraining?tokens=3T").set("model_way", "Config").set("config_text", json.dumps(LLAMA_CONFIG))
    assert "Understood as llama: 8.03B parameters" in page.text
    page.set("config_text", '{"peft_type": "LORA"}')
    assert ("an adapter's config" in page.text, "arch" in page.keys, page.keys["tokens"]) == (True, True, "3T")


def test_only_a_summary_of_lengths_goes_into_the_link():
    page = (
        Page("/post-training")
        .set("dataset_way", "File")
        .upload("lengths_file", b"text,length\nprivate,600\nwords,600\n")
    )
    assert (page.keys["lengths"], "2 examples of 600" in page.text) == ("600x2", True)


def test_an_export_opens_on_the_page():
    assert Page("/pretraining").upload("saved", to_json([Named(estimate(**WORKED))])).cards["Wall time"] == "15.2 days"


def test_the_link_without_my_price():
    page = Page(WORKED_LINK)
    assert "price=2" in page.app.code[0].value
    next(toggle for toggle in page.app.toggle if "price" in toggle.label).set_value(True)
    assert "price" not in page.run().app.code[0].value


def test_the_three_questions_of_a_plan():
    page = Page("/plan?model=qwen3-8b&only=b200&deadline_days=30").run(**{"plan.narrow": True})
    assert re.search(r"Cheapest: \d+ × B200", page.text)
    assert "nearest miss" in page.set("budget_usd", "10").text
    assert re.search(r"About [\d.]+B parameters", page.set("question", "size").set("budget_usd", "200K").text)
    page.set("question", "reservation").set("reserved_gpus", "64").set("reserved_days", "10").set("reserved_price", "2")
    assert f"commits {usd(64 * 240 * 2)}" in page.text


def test_a_plan_follows_its_job_from_post_training_back_to_pretraining():
    page = Page("/plan?stage=sft&tuning=qlora&deadline_days=1&only=h200")
    assert "QLoRA SFT of" in page.text
    assert "Pretraining of" in page.set("stage", "pretrain").text


def test_a_comparison_holds_six_and_refuses_what_is_no_scenario():
    page = Page("/compare").set("link", "hello")
    assert "Not added: link" in page.text
    for gpus in range(1, 7):
        page.set("link", WORKED_LINK.replace("512", str(64 * gpus)))
    assert page.app.get_by_key("compare.link").disabled
    assert usd(17 * estimate(**WORKED).cost_usd) in page.set("repeat0", 12).text
    assert "s6" not in page.press("✕").keys


@pytest.mark.parametrize(
    ("tab", "text"),
    [
        ("Training speed", "time per token"),
        ("Errors", "Hybrid"),
        ("Finished runs", "Under P90"),
        ("GRPO", "Mean / cap"),
        ("Where we are weak", "DPO"),
    ],
)
def test_the_calibration_page(tab, text):
    assert text in Page("/calibration").run(**{"calibration.tab": tab}).text


def test_a_fault_in_the_teams_folder_is_shown_instead_of_an_answer(team):
    team(prices_csv="gpu,provider,usd_per_gpu_hour,source\nb200,A,cheap,quote\n")
    page = Page("/pretraining")
    assert ("prices.csv: row 2, usd_per_gpu_hour" in page.text, page.cards) == (True, {})
