// @ts-check
// Draws the rows of each card, and the dialog about one object.

import { badge, bar, clock, count, el, nameOf, objectButton } from "./parts.js";

/** @typedef {import("./parts.js").ObjectRef} ObjectRef */
/** @typedef {import("./parts.js").Status} Status */

// These types mirror those of the same names in card.rs and overview.rs, and in berth-inspect.
/** @typedef {{object: ObjectRef, state: Status}} Row */
/** @typedef {Row & {since: string, cause: string | null}} ProblemRow */
/** @typedef {Row & {requests: number}} PlaneRow */
/** @typedef {Row & {group: string, count: number, targets: {object: ObjectRef, health: string}[]}} WorkerRow */
/** @typedef {Row & {purposes: string[], profile: string, isWarm: boolean, tenants: number, capacity: number | null,
 *   spaces: number}} ClusterRow */
/** @typedef {Row & {purpose: string, warm: number, ready: number, starting: number, clusters: number,
 *   most: number | null}} PoolRow */
/** @typedef {Row & {request: ObjectRef, user: string | null, cluster: string, roles: string[], start: string,
 *   end: string | null}} GrantRow */
/** @typedef {{cluster: string, used: string, share: number}} QuotaPart */
/** @typedef {{resource: string, used: string, hard: string, parts: QuotaPart[]}} QuotaBar */
/** @typedef {Row & {account: string, bars: QuotaBar[]}} QuotaRow */
/** @typedef {{object: ObjectRef | null, title: string, state: Status, children: Tree[]}} Tree */
/** @typedef {{chain: (Row & {title: string})[], cause: string | null, remedy: string | null, passedOver: string[],
 *   blockers: string[], dangling: string[]}} Explanation */

/** @param {string} name @param {...(string | false | null)} more */
const label = (name, ...more) =>
  el("span", "label", el("strong", "", name), el("span", "quiet", more.filter(Boolean).join(" · ")));

/** @param {ObjectRef} object */
const tenantPlane = (object) => object.plane !== "platform" && `plane ${object.plane}`;

/** @param {ProblemRow} row */
const problem = ({ object, state, cause, since }) =>
  objectButton(
    object,
    "row problem",
    label(nameOf(object), object.kind, tenantPlane(object)),
    badge(state),
    el("span", "why", cause ?? state.message),
    clock(since),
  );

/** @param {ClusterRow} row */
function cluster({ object, state, purposes, profile, isWarm, tenants, capacity, spaces }) {
  const occupancy = isWarm ? "warm" : capacity ? `${tenants} of ${capacity}` : count(tenants, "tenant");
  const share = tenants / (capacity ?? Infinity);
  return objectButton(
    object,
    "row three",
    label(nameOf(object), purposes.join(", "), `profile ${profile}`, spaces > 0 && count(spaces, "space")),
    badge(state),
    el("span", "meter", bar(`occupancy: ${occupancy}`, [{ share, tone: "c0" }]), el("span", "", occupancy)),
  );
}

/** @param {GrantRow} row */
const grant = ({ request, state, user, cluster, roles, start, end }) =>
  objectButton(
    request,
    "row three",
    label(nameOf(request), tenantPlane(request), `${roles.join(", ") || "no role"} on ${cluster}`, user),
    badge(state),
    end ? clock(start, end) : el("span", "quiet end", "no time limit"),
  );

/** @param {PlaneRow} row */
const plane = ({ object, state, requests }) =>
  objectButton(object, "row", label(object.name, state.message || count(requests, "request")), badge(state));

/** @param {WorkerRow} row */
function worker({ object, state, group, count: all, targets }) {
  const squares = el("div", "targets");
  for (const target of targets) {
    const square = objectButton(target.object, `target ${target.health}`);
    square.title = `${nameOf(target.object)}: ${target.health}`;
    // Tabbing through dozens of squares would be slow. The worker's dialog lists the same clusters.
    square.tabIndex = -1;
    squares.append(square);
  }
  if (all > targets.length) squares.append(el("span", "quiet", `+${all - targets.length}`));
  const name = label(object.name, `group ${group}`, count(all, "target"));
  return el("div", "", objectButton(object, "row", name, state.phase && badge(state)), all > 0 && squares);
}

/** @param {PoolRow} row */
function pool({ object, purpose, warm, ready, starting, clusters, most }) {
  const text = warm ? `${ready} of ${warm} warm` : "no pool";
  const parts = [{ share: ready / warm, tone: "fine" }, { share: starting / warm, tone: "waiting" }];
  const size = most === null ? count(clusters, "cluster") : `${clusters} of ${count(most, "cluster")}`;
  const meter = warm ? el("span", "meter", bar(text, parts), el("span", "", text)) : el("span", "quiet", text);
  return objectButton(object, "row", label(purpose, size), meter);
}

/** @param {QuotaRow} row */
function quota({ object, state, account, bars }) {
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
  return objectButton(object, "row", label(object.name, `account ${account}`), badge(state), charts, legend);
}

/**
 * For each card: its title, its text when it has no rows ("" hides the card), and the function that draws a row.
 * @type {Record<string, [string, string, (row: any) => HTMLElement]>}
 */
export const CARDS = {
  waiting: ["Waiting requests", "Nobody waits.", problem],
  attention: ["Needs attention", "", problem],
  clusters: ["Clusters", "There is no cluster yet.", cluster],
  grants: ["Grants", "Nobody has access.", grant],
  planes: ["Planes", "No plane has reported.", plane],
  workers: ["Workers", "No worker is known.", worker],
  pools: ["Pools", "There is no purpose.", pool],
  quotas: ["Quotas", "There is no AccountQuota.", quota],
};

/** @param {Tree} node @returns {HTMLElement} */
function branch({ object, title, state, children }) {
  const parts = [el("span", "", title), state.phase && badge(state)];
  const line = object ? objectButton(object, "node", ...parts) : el("span", "node", ...parts);
  return el("li", "", line, children.length > 0 && el("ul", "", ...children.map(branch)));
}

/** @param {{explanation: Explanation, tree: Tree}} detail */
export function detail({ explanation, tree }) {
  const { cause, remedy, chain, passedOver, blockers, dangling } = explanation;
  // A remedy has its commands between backticks, so every second piece is code.
  const advice = `${remedy}`.split("`").map((text, at) => (at % 2 ? el("code", "", text) : text));
  /** @param {string} heading @param {...(string | Node)} text */
  const section = (heading, ...text) => [el("h3", "", heading), el("p", "", ...text)];
  const diagnosis = cause
    ? el("div", "diagnosis", ...section("Cause", cause), ...section("Remedy", ...advice))
    : el("div", "diagnosis healthy", el("p", "", "Nothing holds it up."));
  const steps = chain.map(({ title, state }) =>
    el("li", "", el("span", "node", el("strong", "", title), badge(state)), el("p", "quiet", state.message)),
  );
  /** @param {string} heading @param {string[]} lines */
  const list = (heading, lines) =>
    lines.length ? [el("h3", "", heading), el("ul", "lines", ...lines.map((line) => el("li", "", line)))] : [];
  return [
    diagnosis,
    el("h3", "", "Status"),
    el("ol", "steps", ...steps),
    ...list("Passed over", passedOver),
    ...list("Deletion waits for", blockers),
    ...list("Dangling references", dangling),
    el("h3", "", "Tree"),
    el("ul", "tree", branch(tree)),
  ];
}
