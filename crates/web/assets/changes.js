// @ts-check
// Merges a task's changes, and tells the outcome.

import { element, post } from "./app.js";

/**
 * One task's outcome, as `merge --json` prints it.
 * @typedef {object} Outcome
 * @property {string} task
 * @property {"merged" | "already_merged" | "left"} result
 * @property {string | null} reason
 * @property {string | null} hint
 * @property {string} [branch]
 * @property {string} [commit]
 */

const outcome = element("#outcome");

/**
 * @param {"busy" | "good" | "bad"} tone
 * @param {string} title
 * @param {(string | null | undefined)[]} details
 */
function notice(tone, title, ...details) {
  const paragraph = Object.assign(document.createElement("p"), { className: `notice ${tone}` });
  paragraph.append(Object.assign(document.createElement("strong"), { textContent: title }));
  for (const detail of details) if (detail) paragraph.append(`\n${detail}`);
  return paragraph;
}

/** @param {Outcome} outcome */
function describe({ task, result, reason, hint, branch, commit }) {
  if (result === "left") return notice("bad", `${task} was not merged`, reason, hint);
  if (result === "already_merged") return notice("good", `${branch} has the work of ${task} already`);
  return notice("good", `Merged ${task} into ${branch}, as ${commit?.slice(0, 10)}`);
}

document.querySelector("#merge")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  outcome.replaceChildren(notice("busy", "Merging…", "Any checks run on the merged result first."));
  const body = { squash: new FormData(form).has("squash"), reviewed: form.dataset.reviewed };
  /** @type {Outcome | Outcome[] | null} */
  const reply = await post(form.dataset.post ?? "", body, (error, hint) =>
    outcome.replaceChildren(notice("bad", "The merge did not finish", error, hint)),
  );
  form.ariaBusy = null;
  if (!reply) return;
  const outcomes = [reply].flat();
  outcome.replaceChildren(...outcomes.map(describe));
  if (outcomes.every(({ result }) => result !== "left")) {
    form.hidden = true;
    element("#merged").hidden = false;
    outcome.focus();
  }
});
