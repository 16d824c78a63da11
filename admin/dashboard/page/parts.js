// @ts-check
// The elements that cards are made of. Text enters the page only as text nodes, so it is never parsed as HTML.

/** @typedef {{plane: string, kind: string, namespace: string, name: string}} ObjectRef */
/** @typedef {{health: "stuck" | "waiting" | "unknown" | "fine", phase: string, message: string}} Status */
/** @typedef {Node | string | null | false | undefined} Child */

/**
 * Creates an element. Falsy children are skipped, so `condition && child` may be passed.
 * @param {string} tag
 * @param {string} classes
 * @param {...Child} children
 */
export function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {ObjectRef} object */
export const nameOf = (object) => (object.namespace ? `${object.namespace}/${object.name}` : object.name);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * A button that opens an object's explanation.
 * @param {ObjectRef} object
 * @param {string} classes
 * @param {...Child} children
 */
export function objectButton(object, classes, ...children) {
  const button = el("button", classes, ...children);
  button.dataset.object = new URLSearchParams(object).toString();
  return button;
}

/** @param {Status} state */
export const badge = (state) =>
  el("span", `state ${state.health}`, state.phase || (state.health === "waiting" ? "Pending" : ""));

/**
 * A stacked bar.
 * @param {string} label For screen readers, and as a tooltip.
 * @param {{share: number, tone: string}[]} parts Each has a fraction of the width, and a CSS class for its colour.
 */
export function bar(label, parts) {
  const whole = el("span", "bar");
  whole.setAttribute("role", "img");
  whole.setAttribute("aria-label", label);
  whole.title = label;
  for (const { share, tone } of parts.filter((part) => part.share > 0)) {
    const part = el("span", tone);
    part.style.width = `${Math.min(share, 1) * 100}%`;
    whole.append(part);
  }
  return whole;
}

/**
 * The time since `start` or, with an `end`, the time that is left. {@link updateClocks} fills it in.
 * @param {string} start
 * @param {string} [end]
 */
export function clock(start, end) {
  const left = end && bar("time left", [{ share: 1, tone: "c0" }]);
  const whole = el("span", end ? "clock meter" : "clock quiet end", left, el("time", ""));
  Object.assign(whole.dataset, { start, end: end ?? "" });
  return whole;
}

/**
 * Updates every {@link clock} in place, so that times advance without a call to the server.
 * @param {number} now
 */
export function updateClocks(now) {
  for (const clock of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".clock"))) {
    const [start, end] = [Date.parse(clock.dataset.start ?? ""), Date.parse(clock.dataset.end ?? "")];
    const [time, part] = [clock.querySelector("time"), clock.querySelector(".bar span")];
    if (time) time.textContent = end ? `${formatDuration(end - now)} left` : formatDuration(now - start);
    if (part instanceof HTMLElement) part.style.width = `${Math.max(0, (end - now) / (end - start)) * 100}%`;
  }
}

/** @param {number} milliseconds */
function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}
