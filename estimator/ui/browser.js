// The browser's side of ui/browser.py.
const STORE = "llm-estimator.programme";

// Streamlit follows the history, so one entry and one event make a whole change of page.
function go(link, replace) {
  history[replace ? "replaceState" : "pushState"]({}, "", `.${link}`);
  dispatchEvent(new PopStateEvent("popstate"));
  document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
}

async function copy(button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  } catch {
    prompt("Copy this link", button.dataset.copy); // a page served over plain HTTP has no clipboard
  }
}

function clicked(event) {
  const target = event.target.closest("[data-go], [data-copy]");
  if (target?.dataset.copy) copy(target);
  else if (target && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(target.dataset.go, target.hasAttribute("aria-current"));
  }
}

function save({ name, base64 }) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([bytes])), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

// Of the session's programme and the browser's, the later wins.
function keep(own, tell) {
  try {
    const stored = JSON.parse(localStorage.getItem(STORE)) ?? { at: 0 };
    if (stored.at > own.at) tell("kept", stored);
    else if (stored.at < own.at) {
      localStorage.setItem(STORE, JSON.stringify(own));
      if (own.opened && stored.query && stored.query !== own.query) tell("kept", stored);
    }
  } catch {} // storage may be turned off
}

export default function ({ data, setTriggerValue }) {
  const state = (window.llmEstimator ??= { done: new Set() });
  if (!state.keep) {
    document.addEventListener("click", clicked);
    addEventListener("storage", () => state.keep());
  }
  (state.keep = () => keep(data.programme, setTriggerValue))();
  for (const command of data.commands.filter(({ id }) => !state.done.has(id))) {
    state.done.add(command.id);
    if (command.go) go(command.go, command.replace);
    else if (command.show) location.pathname.endsWith(command.show.split("?")[0]) && history.replaceState({}, "", `.${command.show}`);
    else save(command);
  }
}
