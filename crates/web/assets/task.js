// @ts-check
// A task's page. The server renders every part; this puts them in place, and sends the forms.

import { element, localTimes, newKey, post, showOffline, showProblem, update } from "./app.js";

/**
 * @typedef {object} Update
 * @property {string} resume The query that goes on after this update.
 * @property {string} entries
 * @property {boolean} has_gap
 * @property {string | null} live
 * @property {Record<string, string> | null} panels By the id of their element.
 */

const RETRY_MS = 1000;
/** The server sends something every 30 seconds at the least. */
const SILENCE_MS = 45_000;
/** While the page follows the end, it lets go of older entries. */
const MAX_ENTRIES = 500;
const NEAR_END_PX = 8;

const page = element("#task");
const path = `/tasks/${page.dataset.id}`;
const entries = element("#entries");
const earlier = element("#earlier");
const settled = element("#settled");
const cancel = /** @type {HTMLDialogElement} */ (element("#cancel"));
const root = document.documentElement;
const topObserver = new IntersectionObserver((seen) => {
  if (seen.at(-1)?.isIntersecting) loadEarlier();
});

let resume = page.dataset.resume ?? "";
/** @type {EventSource | undefined} */
let source;
let timer = 0;
/** The call that this page has sent a decision for. */
let decided = "";
/** Sending a message again, after the answer was lost, does not double it. */
let messageId = newKey();
/** Whether the end is kept in sight. Only scrolling up ends that, since the page also grows by itself. */
let follows = true;
let lastScrollY = 0;
/** @type {Element | undefined} */
let activeStep;

const firstEntry = () => /** @type {HTMLElement | null} */ (entries.firstElementChild);
const waitingCall = () => document.querySelector("[data-call]")?.getAttribute("data-call");

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  localTimes(template.content);
  return template.content;
}

function trackScroll() {
  const isAtEnd = root.scrollHeight - scrollY - innerHeight < NEAR_END_PX;
  follows = isAtEnd || (follows && scrollY >= lastScrollY);
  lastScrollY = scrollY;
  element("#latest").hidden = follows;
  // The first record is the task's creation.
  earlier.hidden = Number(firstEntry()?.dataset.seq ?? 1) === 1;
}

function scrollToEnd() {
  scrollTo(0, root.scrollHeight);
  trackScroll();
}

/** A graph may be wider than the screen. */
function revealActiveStep() {
  const step = document.querySelector(".step:is(.running, .held, .blocked, .failed)");
  const graph = step?.closest(".graph");
  if (!step || !graph || step === activeStep) return;
  activeStep = step;
  graph.scrollBy(Math.max(0, step.getBoundingClientRect().right - graph.getBoundingClientRect().right + 4), 0);
}

/** @param {Update} change */
function apply(change) {
  trackScroll();
  const keepsEnd = follows || change.has_gap;
  const call = waitingCall();
  const subject = document.querySelector("[data-call] :is(.call-head, .markdown)")?.textContent;
  const hadFocus = element("#status").contains(document.activeElement);
  if (change.has_gap) entries.replaceChildren();
  entries.append(parse(change.entries));
  while (keepsEnd && change.entries && entries.childElementCount > MAX_ENTRIES) firstEntry()?.remove();
  if (change.live !== null) update(element("#live"), change.live);
  for (const [id, html] of Object.entries(change.panels ?? {})) update(element(`#${id}`), html);
  resume = change.resume;

  if (call && call !== waitingCall() && call !== decided) showSettledElsewhere(subject ?? "");
  if (hadFocus && document.activeElement === document.body) element("#status").focus({ preventScroll: true });
  document.title = `${waitingCall() ? "Needs you · " : ""}${element("h1").textContent} · basis-tasks`;
  revealActiveStep();
  if (keepsEnd && (change.entries || change.live !== null || change.panels)) scrollToEnd();
}

/** @param {string} subject */
function showSettledElsewhere(subject) {
  const start = subject.trim().replaceAll(/\s+/g, " ").replace(/^(.{80}).+/u, "$1…");
  settled.textContent = `“${start}” was settled elsewhere, and no longer waits for you.`;
  settled.hidden = false;
}

function disconnect() {
  source?.close();
  clearTimeout(timer);
}

/** A hidden page holds no connection, since a browser allows only six to one server. */
function connect() {
  disconnect();
  if (document.hidden) return;
  source = new EventSource(`${path}/updates?${resume}`);
  timer = setTimeout(reconnect, SILENCE_MS);
  source.onerror = reconnect;
  source.onmessage = (message) => {
    clearTimeout(timer);
    timer = setTimeout(reconnect, SILENCE_MS);
    showOffline(false);
    apply(JSON.parse(message.data));
  };
}

/** An `EventSource` would resume by itself, but it gives up on a proxy's error, and does not tell the cause. */
async function reconnect() {
  disconnect();
  const failed = source;
  const reply = await fetch(`/api/v1${path}`, { signal: AbortSignal.timeout(SILENCE_MS) })
    .then((response) => response.json())
    .catch(() => null);
  if (source !== failed) return;
  if (reply?.error) showOffline(true, `This is out of date: ${reply.error}. ${reply.hint}`);
  else showOffline(true, reply ? "The connection broke. Reconnecting…" : undefined);
  timer = setTimeout(connect, RETRY_MS);
}

async function loadEarlier() {
  const first = firstEntry();
  if (!first || earlier.ariaBusy) return;
  earlier.ariaBusy = "true";
  try {
    const response = await fetch(`${path}/earlier?seq=${first.dataset.seq}&index=${first.dataset.index}`);
    if (!response.ok) throw new Error(`The server answered ${response.status}.`);
    const older = parse(await response.text());
    // The page may have started afresh meanwhile.
    if (first !== firstEntry()) return;
    const before = first.getBoundingClientRect().top;
    entries.prepend(older);
    trackScroll();
    scrollBy(0, first.getBoundingClientRect().top - before);
  } catch (cause) {
    showProblem("The earlier entries could not be loaded.", cause instanceof Error ? cause.message : null);
  } finally {
    earlier.ariaBusy = null;
    if (first !== firstEntry()) watchTop();
  }
}

/** Starts afresh, since an observer reports only changes: the reader may be at the top again within one frame. */
function watchTop() {
  topObserver.disconnect();
  topObserver.observe(earlier);
}

/**
 * Posts the form's fields, with the JSON in `data-with` of the button that was pressed.
 * @param {HTMLFormElement} form
 * @param {string} target
 * @param {HTMLElement | null} button
 */
async function submit(form, target, button) {
  /** @type {Record<string, unknown>} */
  const body = JSON.parse(button?.dataset.with ?? "{}");
  for (const field of form.querySelectorAll("[name]")) {
    const { name, type, value } = /** @type {HTMLInputElement} */ (field);
    body[name] = type === "number" ? Number(value) : value;
  }
  const isMessage = form.id === "composer";
  if (isMessage) body.id = messageId;
  const call = typeof body.call === "string" ? body.call : "";
  if (call) decided = call;
  settled.hidden = true;
  cancel.close();

  form.ariaBusy = "true";
  const reply = await post(target, body);
  form.ariaBusy = null;
  if (!reply) {
    if (call) decided = "";
    return;
  }
  if (target.endsWith("/resume") && reply.blocked_on === "budget") {
    showProblem("That budget is spent already.", "Give it more than it has used.");
  }
  // What was typed meanwhile stays.
  if (isMessage && body.id === messageId) form.reset();
  if (isMessage) messageId = newKey();
  scrollToEnd();
}

page.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.post) return;
  event.preventDefault();
  if (!form.ariaBusy) submit(form, form.dataset.post, event.submitter);
});
page.addEventListener("keydown", (event) => {
  const isSendKey = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (isSendKey && event.target instanceof HTMLTextAreaElement) event.target.form?.requestSubmit();
});
page.addEventListener("click", (event) => {
  if (event.target instanceof Element && event.target.id === "ask-to-cancel") cancel.showModal();
});
element("#composer").addEventListener("input", () => {
  messageId = newKey();
});
earlier.addEventListener("click", loadEarlier);
element("#latest").addEventListener("click", scrollToEnd);
addEventListener("scroll", trackScroll, { passive: true });
document.addEventListener("visibilitychange", connect);

history.scrollRestoration = "manual";
// Tab then goes on from the end of the conversation.
element("#status").focus({ preventScroll: true });
scrollToEnd();
watchTop();
connect();
