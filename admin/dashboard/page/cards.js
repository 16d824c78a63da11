// @ts-check
// How each card, and an object's detail, is drawn. overview.rs gives the rows their fields.

import { badge, bar, clock, count, el, nameOf, opener } from "./parts.js";

/** @typedef {import("./parts.js").Key} Key */
/** @typedef {import("./parts.js").State} State */
/** @typedef {{object: Key, state: State} & Record<string, any>} Row */
/** @typedef {{cluster: string, used: string, share: number}} Part */
/** @typedef {{object: Key | null, title: string, state: State, children: TreeNode[]}} TreeNode */

/** @param {string} name @param {...(string | false | null)} more */
const label = (name, ...more) =>
  el("span", "label", el("strong", "", name), el("span", "quiet", more.filter(Boolean).join(" · ")));

/** @param {Key} key */
const elsewhere = (key) => key.plane !== "platform" && `plane ${key.plane}`;

/** @param {Row} row */
const trouble = ({ object, state, cause, since }) =>
  opener(
    object,
    "row trouble",
    label(nameOf(object), object.kind, elsewhere(object)),
    badge(state),
    el("span", "why", cause ?? state.message),
    clock(since),
  );

/** @param {Row} row */
function cluster({ object, state, purposes, profile, isWarm, tenants, capacity, spaces }) {
  const held = isWarm ? "warm" : capacity ? `${tenants} of ${capacity}` : count(tenants, "tenant");
  const share = tenants / (capacity ?? Infinity);
  return opener(
    object,
    "row three",
    label(nameOf(object), purposes.join(", "), `profile ${profile}`, spaces > 0 && count(spaces, "space")),
    badge(state),
    el("span", "meter", bar(`occupancy: ${held}`, [{ share, tone: "c0" }]), el("span", "", held)),
  );
}

/** @param {Row} row */
const grant = ({ request, state, user, cluster, roles, start, end }) =>
  opener(
    request,
    "row three",
    label(nameOf(request), elsewhere(request), `${roles.join(", ") || "no role"} on ${cluster}`, user),
    badge(state),
    end ? clock(start, end) : el("span", "quiet end", "no time limit"),
  );

/** @param {Row} row */
const plane = ({ object, state, requests }) =>
  opener(object, "row", label(object.name, state.message || count(requests, "request")), badge(state));

/** @param {Row} row */
function worker({ object, state, group, count: all, targets }) {
  const squares = el("div", "targets");
  for (const target of targets) {
    const square = opener(target.object, `target ${target.health}`);
    square.title = `${nameOf(target.object)}: ${target.health}`;
    // The worker's own tree lists them for the keyboard.
    square.tabIndex = -1;
    squares.append(square);
  }
  if (all > targets.length) squares.append(el("span", "quiet", `+${all - targets.length}`));
  const name = label(object.name, `group ${group}`, count(all, "target"));
  return el("div", "", opener(object, "row", name, state.phase && badge(state)), all > 0 && squares);
}

/** @param {Row} row */
function pool({ object, purpose, warm, ready, starting, clusters, most }) {
  const text = warm ? `${ready} of ${warm} warm` : "no pool";
  const parts = [{ share: ready / warm, tone: "fine" }, { share: starting / warm, tone: "waiting" }];
  const size = most === null ? count(clusters, "cluster") : `${clusters} of ${count(most, "cluster")}`;
  const meter = warm ? el("span", "meter", bar(text, parts), el("span", "", text)) : el("span", "quiet", text);
  return opener(object, "row", label(purpose, size), meter);
}

/** @param {Row} row */
function quota({ object, state, account, ...rest }) {
  /** @type {{resource: string, used: string, hard: string, parts: Part[]}[]} */
  const bars = rest.bars;
  const clusters = (bars[0]?.parts ?? []).map((part) => part.cluster);
  const charts = el("span", "charts");
  for (const { resource, used, hard, parts } of bars) {
    const split = parts.map((part) => `${part.cluster}: ${part.used}`).join(", ");
    const tones = parts.map(({ share }, at) => ({ share, tone: `c${at % 4}` }));
    const text = `${used} of ${hard}`;
    charts.append(el("span", "", resource), bar(`${text}. ${split}`, tones), el("span", "end", text));
  }
  const keys = clusters.slice(0, 4).map((name, at) => el("span", "", el("i", `c${at}`), name));
  const legend = el("span", "legend quiet", ...keys, clusters.length > 4 && `+${clusters.length - 4}`);
  return opener(object, "row", label(object.name, `account ${account}`), badge(state), charts, legend);
}

/** Each card's title, what it says when it is empty (or nothing, to hide it), and its rows.
 * @type {Record<string, [string, string, (row: Row) => HTMLElement]>} */
export const CARDS = {
  waiting: ["Waiting requests", "Nobody waits.", trouble],
  attention: ["Needs attention", "", trouble],
  clusters: ["Clusters", "There is no cluster yet.", cluster],
  grants: ["Grants", "Nobody has access.", grant],
  planes: ["Planes", "No plane has reported.", plane],
  workers: ["Workers", "No worker is known.", worker],
  pools: ["Pools", "There is no purpose.", pool],
  quotas: ["Quotas", "There is no AccountQuota.", quota],
};

/** @param {TreeNode} node @returns {HTMLElement} */
function branch({ object, title, state, children }) {
  const parts = [el("span", "", title), state.phase && badge(state)];
  const line = object ? opener(object, "node", ...parts) : el("span", "node", ...parts);
  return el("li", "", line, children.length > 0 && el("ul", "", ...children.map(branch)));
}

/** @param {{explanation: Record<string, any>, tree: TreeNode}} detail */
export function detail({ explanation, tree }) {
  const { cause, remedy, chain, passedOver, blockers, dangling } = explanation;
  // Commands stand between backticks.
  const advice = `${remedy}`.split("`").map((text, at) => (at % 2 ? el("code", "", text) : text));
  const verdict = cause
    ? el("div", "verdict", el("h3", "", "Cause"), el("p", "", cause), el("h3", "", "Remedy"), el("p", "", ...advice))
    : el("div", "verdict well", el("p", "", "Nothing holds it up."));
  const steps = chain.map((/** @type {TreeNode} */ { title, state }) =>
    el("li", "", el("span", "node", el("strong", "", title), badge(state)), el("p", "quiet", state.message)),
  );
  /** @param {string} heading @param {string[]} lines */
  const list = (heading, lines) =>
    lines.length ? [el("h3", "", heading), el("ul", "lines", ...lines.map((line) => el("li", "", line)))] : [];
  return [
    verdict,
    el("h3", "", "Status"),
    el("ol", "steps", ...steps),
    ...list("Passed over", passedOver),
    ...list("Deletion waits for", blockers),
    ...list("Dangling references", dangling),
    el("h3", "", "Tree"),
    el("ul", "tree", branch(tree)),
  ];
}
