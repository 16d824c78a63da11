// @ts-check
// Keeps the page up to date, and answers the mouse and the keyboard.

import { CARDS, detail } from "./cards.js";
import { el, tick } from "./parts.js";

/** @typedef {import("./cards.js").Row} Row */
/** @typedef {{total: number, fine: number, matching: number, isFull: boolean, rows: Row[]}} Card */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));

/** The filter, and the number of rows of each card that was asked for more. */
const query = new URLSearchParams();
/** What each part of the page was last drawn from. @type {Map<string, string>} */
const drawn = new Map();
let call = new AbortController();
/** The object in the dialog, as a query. */
let opened = "";
/** How far the server's clock is ahead. */
let skew = 0;

/**
 * Draws a part again if its data has changed, and leaves the focus where it was.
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
function show(cards, outages) {
  for (const [id, [title, empty, row]] of Object.entries(CARDS)) {
    const { total, matching, isFull, rows } = cards[id];
    byId(id).hidden = total === 0 && !empty;
    draw(id, cards[id], () => {
      const rest = (matching - rows.length).toLocaleString("en");
      const more = isFull
        ? el("p", "quiet", `Filter to find the other ${rest}.`)
        : el("button", "more", `Show more (${rest})`);
      more.onclick = () => ask(id, String(rows.length + 50));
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
  tick(Date.now() + skew);
}

/**
 * Changes the query, and asks at once.
 * @param {string} name
 * @param {string} value
 */
function ask(name, value) {
  query.set(name, value);
  call.abort();
}

/** @param {string} health @param {string} text */
const link = (health, text) => Object.assign(byId("link"), { className: `state ${health}`, textContent: text });

/** The server answers when it has something newer than `after`. */
async function follow() {
  for (let after = 0; ; ) {
    call = new AbortController();
    let pause = 250;
    try {
      const response = await fetch(`/overview?after=${after}&${query}`, { signal: call.signal });
      if (response.status === 401) return link("stuck", "Signed out: open the new address");
      const { version, now, cards, outages } = await response.json();
      [after, skew] = [version, Date.parse(now) - Date.now()];
      show(cards, outages);
      link("fine", "Live");
      if (dialog.open) await explain(opened);
    } catch {
      if (!call.signal.aborted) link("stuck", "Not connected");
      pause = call.signal.aborted ? 50 : 1000;
      after = 0;
    }
    await new Promise((resume) => setTimeout(resume, pause));
    if (call.signal.aborted) after = 0;
  }
}

/** @param {string} object */
async function explain(object) {
  opened = object;
  const response = await fetch(`/object?${object}`);
  const data = await response.json();
  if (opened !== object) return;
  byId("detail-title").textContent = data?.tree.title ?? new URLSearchParams(object).get("name");
  draw("detail-body", data, () => (data ? detail(data) : [el("p", "quiet", "It is gone.")]));
}

/** Where the focus returns to. Its button may have been drawn again meanwhile. */
let origin = "";

document.addEventListener("click", async ({ target }) => {
  if (target === dialog || target === byId("close")) return dialog.close();
  const button = target instanceof Element && target.closest("[data-object]");
  if (!(button instanceof HTMLElement) || !button.dataset.object) return;
  if (!dialog.open) origin = button.dataset.object;
  await explain(button.dataset.object);
  if (!dialog.open) dialog.showModal();
});

// This event comes up to a frame late, and by then a key may have moved the focus.
dialog.addEventListener("close", () => {
  const focus = document.activeElement;
  if (dialog.open || (focus !== document.body && !dialog.contains(focus))) return;
  const buttons = [...document.querySelectorAll("button")].filter((button) => button.closest("main"));
  buttons.find((button) => button.dataset.object === origin)?.focus();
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

filter.addEventListener("input", () => ask("q", filter.value));

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
byId("theme").onclick = () => {
  root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
};

setInterval(() => tick(Date.now() + skew), 1000);
follow();
