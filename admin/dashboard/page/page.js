// @ts-check
// Keeps the page up to date, and handles the mouse and the keyboard.

import { CARDS, detail } from "./cards.js";
import { el, updateClocks } from "./parts.js";

/** @typedef {import("./cards.js").Row} Row */
/** @typedef {{total: number, fine: number, matching: number, isFull: boolean, rows: Row[]}} Card */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));

/** The parameters of /overview: the filter, and the number of rows of each card on which "Show more" was pressed. */
const query = new URLSearchParams();
/** What each part of the page was last drawn from. @type {Map<string, string>} */
const drawn = new Map();
/** Aborted when the query changes, since the server would otherwise hold the call until the fleet does. */
let pendingPoll = new AbortController();
/** The object in the dialog, as the query string of /object. */
let opened = "";
/** How many milliseconds the server's clock is ahead of the browser's. */
let clockSkew = 0;

/**
 * Redraws a part of the page if its data has changed. That replaces its buttons, so the keyboard's focus is moved to
 * the new button for the same object, or else to the one in the same place.
 * @param {string} id
 * @param {unknown} data
 * @param {() => (Node | string | false)[]} children
 */
function draw(id, data, children) {
  const [part, text, focus] = [byId(id), JSON.stringify(data), document.activeElement];
  if (drawn.get(id) === text) return;
  drawn.set(id, text);
  const at = [...part.querySelectorAll("button")].findIndex((button) => button === focus);
  part.replaceChildren(...children().flatMap((child) => (child === false ? [] : [child])));
  if (at < 0 || !(focus instanceof HTMLElement)) return;
  const buttons = [...part.querySelectorAll("button")];
  const same = [buttons[at], ...buttons].find((button) => button && button.dataset.object === focus.dataset.object);
  (same ?? buttons[at] ?? buttons.at(-1))?.focus();
}

/** @param {Record<string, Card>} cards @param {[string, string][]} outages */
function drawOverview(cards, outages) {
  for (const [id, [title, empty, row]] of Object.entries(CARDS)) {
    const { total, matching, isFull, rows } = cards[id];
    byId(id).hidden = total === 0 && !empty;
    draw(id, cards[id], () => {
      const rest = (matching - rows.length).toLocaleString("en");
      const more = isFull
        ? el("p", "quiet", `Filter to find the other ${rest}.`)
        : el("button", "more", `Show more (${rest})`);
      more.onclick = () => setQuery(id, String(rows.length + 50));
      const size = (matching < total ? `${matching.toLocaleString("en")} of ` : "") + total.toLocaleString("en");
      const nothing = rows.length === 0 && el("p", "quiet", total ? "Nothing matches." : empty);
      const heading = el("h2", "", title, el("span", "quiet", size));
      return [heading, ...rows.map(row), nothing, matching > rows.length && more];
    });
  }
  const { planes, workers, clusters, waiting, grants } = cards;
  /** @param {Card} card */
  const share = ({ fine, total }) => `${fine.toLocaleString("en")} of ${total.toLocaleString("en")}`;
  /** @param {Card} card */
  const tone = (card) => (card.fine < card.total ? "waiting" : "");
  const tiles = [
    ["Planes synced", share(planes), tone(planes)],
    ["Workers", workers.fine.toLocaleString("en"), tone(workers)],
    ["Clusters ready", share(clusters), tone(clusters)],
    ["Requests waiting", waiting.total.toLocaleString("en"), tone(waiting)],
    ["Grants", grants.total.toLocaleString("en"), ""],
  ];
  draw("tiles", tiles, () =>
    tiles.map(([name, value, tone]) => el("div", tone, el("span", "quiet", name), el("strong", "", value))),
  );
  draw("outages", outages, () =>
    outages.map(([plane, cause]) => el("p", "", `Plane ${plane} is not synced, so its objects may be old: ${cause}`)),
  );
  updateClocks(Date.now() + clockSkew);
}

/**
 * Changes one parameter, and restarts the poll with it.
 * @param {string} name
 * @param {string} value
 */
function setQuery(name, value) {
  query.set(name, value);
  pendingPoll.abort();
}

/** @param {string} health @param {string} text */
const showConnection = (health, text) =>
  Object.assign(byId("link"), { className: `state ${health}`, textContent: text });

/** Long-polls for ever. The server answers once its version differs from `after`, so at once for 0. */
async function poll() {
  for (let after = 0; ; ) {
    pendingPoll = new AbortController();
    let pause = 250;
    try {
      const response = await fetch(`/overview?after=${after}&${query}`, { signal: pendingPoll.signal });
      if (response.status === 401) return showConnection("stuck", "Signed out: open the new address");
      const { version, now, cards, outages } = await response.json();
      [after, clockSkew] = [version, Date.parse(now) - Date.now()];
      drawOverview(cards, outages);
      showConnection("fine", "Live");
      if (dialog.open) await explain(opened);
    } catch {
      if (!pendingPoll.signal.aborted) showConnection("stuck", "Not connected");
      pause = pendingPoll.signal.aborted ? 50 : 1000;
      after = 0;
    }
    await new Promise((resume) => setTimeout(resume, pause));
    if (pendingPoll.signal.aborted) after = 0;
  }
}

/**
 * Fills the dialog. A late answer is dropped if another object has been opened meanwhile.
 * @param {string} object
 */
async function explain(object) {
  opened = object;
  const response = await fetch(`/object?${object}`);
  const data = await response.json();
  if (opened !== object) return;
  byId("detail-title").textContent = data?.tree.title ?? new URLSearchParams(object).get("name");
  draw("detail-body", data, () => (data ? detail(data) : [el("p", "quiet", "It is gone.")]));
}

/** The object whose button opened the dialog. The browser cannot give the focus back to it if it has been redrawn. */
let openedFrom = "";

document.addEventListener("click", async ({ target }) => {
  if (target === dialog || target === byId("close")) return dialog.close();
  const button = target instanceof Element && target.closest("[data-object]");
  if (!(button instanceof HTMLElement) || !button.dataset.object) return;
  if (!dialog.open) openedFrom = button.dataset.object;
  await explain(button.dataset.object);
  if (!dialog.open) dialog.showModal();
});

// This event comes up to a frame late. If a key has moved the focus by then, leave it there.
dialog.addEventListener("close", () => {
  const focus = document.activeElement;
  if (dialog.open || (focus !== document.body && !dialog.contains(focus))) return;
  const buttons = [...document.querySelectorAll("button")].filter((button) => button.closest("main"));
  buttons.find((button) => button.dataset.object === openedFrom)?.focus();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter && !dialog.open) {
    event.preventDefault();
    return filter.select(), filter.focus();
  }
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const within = dialog.open ? dialog : document.getElementsByTagName("main")[0];
  const stops = [...within.querySelectorAll("button")].filter((button) => button.tabIndex >= 0);
  (stops[stops.findIndex((stop) => stop === document.activeElement) + step] ?? (step < 0 ? filter : null))?.focus();
});

filter.addEventListener("input", () => setQuery("q", filter.value));

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
byId("theme").onclick = () => {
  root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
};

setInterval(() => updateClocks(Date.now() + clockSkew), 1000);
poll();
