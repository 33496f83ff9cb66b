// @ts-check
// What every page shares: calls of the API, notices, local times, and updates in place.

/**
 * The element that the page's template is known to have.
 * @param {string} selector
 * @returns {HTMLElement}
 */
export function element(selector) {
  const found = document.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @param {string} error
 * @param {string | null} [hint]
 */
export function showProblem(error, hint) {
  element("#problem strong").textContent = error;
  element("#problem span").textContent = hint ?? "";
  element("#problem").hidden = false;
}

/**
 * Says that what the page shows may be out of date, or takes that back.
 * @param {boolean} isOffline
 * @param {string} [cause]
 */
export function showOffline(isOffline, cause = "The server does not answer. Reconnecting…") {
  const notice = element("#offline");
  if (notice.textContent !== cause) notice.textContent = cause;
  notice.hidden = !isOffline;
}

// `randomUUID` is missing on plain HTTP, as over a private network.
export const newKey = () => `web-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/**
 * Gives the reply's JSON (`{}` if it has none), or shows the problem and gives `null`.
 * @param {string} path Under /api/v1, with or without that prefix.
 * @param {object} [body]
 * @param {typeof showProblem} [show]
 * @returns {Promise<any>}
 */
export async function post(path, body = {}, show = showProblem) {
  element("#problem").hidden = true;
  try {
    const response = await fetch(path.startsWith("/api/") ? path : `/api/v1${path}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    // A proxy's error is no JSON.
    const reply = (await response.json().catch(() => null)) ?? {};
    if (response.ok) return reply;
    show(reply.error ?? `The server answered ${response.status}.`, reply.hint);
  } catch {
    show("The server did not answer.", "See whether this took effect before you try it again.");
  }
  return null;
}

/**
 * Rewrites each `<time datetime>` in the browser's zone. Another day is named. `data-clock` asks for the shortest form.
 * @param {ParentNode} root
 */
export function localTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const hasDay = date.toDateString() !== new Date().toDateString();
    const day = hasDay ? /** @type {const} */ ({ month: "short", day: "numeric" }) : {};
    time.textContent =
      "clock" in time.dataset
        ? date.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" })
        : date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" });
    time.title = date.toLocaleString();
  }
}

/**
 * Gives `target` the content `html`, from our own templates. Nodes that stay are kept, and with them the
 * focus, the scroll position, the selection and what was unfolded. An `id` follows an element that moves.
 * @param {Element} target
 * @param {string} html
 */
export function update(target, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  localTimes(template.content);
  const focused = document.activeElement;
  patchChildren(target, template.content);
  if (focused && focused !== document.activeElement) {
    const successor = focused.isConnected ? focused : document.getElementById(focused.id);
    if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  }
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName}#${node instanceof Element ? node.id : ""}`;

/**
 * @param {Node} target
 * @param {Node} source
 */
function patchChildren(target, source) {
  let next = target.firstChild;
  for (const wanted of [...source.childNodes]) {
    let kept = next;
    while (kept && keyOf(kept) !== keyOf(wanted)) kept = kept.nextSibling;
    if (kept && kept === next) next = kept.nextSibling;
    else target.insertBefore(kept ?? wanted, next);
    if (kept && !kept.isEqualNode(wanted)) patch(kept, wanted);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

/**
 * @param {Node} target
 * @param {Node} source
 */
function patch(target, source) {
  if (!(target instanceof Element && source instanceof Element)) {
    target.nodeValue = source.nodeValue;
    return;
  }
  for (const name of new Set([...target.getAttributeNames(), ...source.getAttributeNames()])) {
    const value = source.getAttribute(name);
    if (name === "open" || value === target.getAttribute(name)) continue;
    if (value === null) target.removeAttribute(name);
    else target.setAttribute(name, value);
  }
  patchChildren(target, source);
}

localTimes(document);
element("#problem button").addEventListener("click", () => {
  element("#problem").hidden = true;
});
document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "Escape") element("#problem").hidden = true;
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    element("#search").focus();
  }
});
