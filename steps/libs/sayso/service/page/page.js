// Whatever a user or the service wrote goes into the page as text, never as HTML.

import { recordAudio, SILENT_DB } from "./microphone.js";

const TAKES = 3;
const LEAST_PROMPT_WORDS = 4;
const FREE_SPEECH = "Anything you like, for five seconds or more";
const getElement = (id) => document.getElementById(id);
const formatSentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");

let token = "";
let abilities;
let users = [];

// The service

async function sendRequest(method, path, fields) {
  const body = fields && new FormData();
  for (const [name, values] of Object.entries(fields ?? {})) {
    for (const value of [values ?? []].flat()) body.append(name, value);
  }
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method, body, headers }).catch(() => {
    throw new Error("The service does not answer. Check that sayso serve is still running.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const detail = answer?.detail ?? `The service failed (${response.status}); its log says why.`;
  throw Object.assign(new Error(detail), { status: response.status });
}

// The booth: a dialog with one button, which leads through the recordings

class Booth {
  constructor(title) {
    this.closed = new AbortController();
    getElement("booth-title").textContent = title;
    getElement("booth").onclose = () => this.closed.abort();
    getElement("close").onclick = () => getElement("booth").close();
    this.showInstruction("", "");
    this.showStatus("");
    this.setButtonAction("Wait…");
    getElement("booth").showModal();
  }

  /** A word that the verdict's `detail` blames is marked. */
  showInstruction(step, words, detail = "") {
    this.closed.signal.throwIfAborted();
    getElement("step").textContent = step;
    const parts = words.split(" ").map((word) => {
      const failed = detail.includes(`the word '${word}'`);
      return failed ? Object.assign(document.createElement("mark"), { textContent: word }) : word;
    });
    getElement("say").replaceChildren(...(words ? parts.flatMap((part) => [part, " "]) : []));
  }

  showStatus(headline, { tone = "", reason = "", figures = "" } = {}) {
    this.closed.signal.throwIfAborted();
    getElement("outcome").className = tone;
    for (const [id, text] of Object.entries({ headline, reason, figures })) getElement(id).textContent = text;
  }

  /** Without an action the button is idle, but keeps the keyboard's focus. */
  setButtonAction(label, action = null) {
    this.closed.signal.throwIfAborted();
    Object.assign(getElement("act"), { textContent: label, onclick: action });
    getElement("act").setAttribute("aria-disabled", !action);
  }

  waitForClick(label) {
    return new Promise((resolve) => this.setButtonAction(label, resolve)).then(() => this.setButtonAction("Wait…"));
  }

  async recordAudio() {
    for (;;) {
      await this.waitForClick("Record");
      const stop = new AbortController();
      this.closed.signal.addEventListener("abort", () => stop.abort());
      this.showStatus("Opening the microphone…");
      let listening = false;
      try {
        const recording = await recordAudio(stop.signal, (level) => {
          getElement("level").value = level;
          if (listening) return;
          listening = true;
          this.showStatus("Listening. Speak now.");
          this.setButtonAction("Stop", () => stop.abort());
        });
        this.showStatus("");
        this.setButtonAction("Wait…");
        return recording;
      } catch (error) {
        this.showStatus("No microphone", { tone: "bad", reason: error.message });
      } finally {
        getElement("level").value = SILENT_DB;
      }
    }
  }

  /** Repeats a task until the booth is closed. Closing it also ends the task, at its next step. */
  async repeatTask(task) {
    try {
      for (;;) {
        await task().catch((error) => {
          this.showStatus("That did not work", { tone: "bad", reason: formatSentence(error.message) });
        });
        await this.waitForClick("Try again");
        this.showStatus("");
      }
    } catch (error) {
      if (!this.closed.signal.aborted) throw error;
    }
  }
}

// Enrolling

const isPrompted = () => getElement("enroll").elements.mode.value === "prompted";

function shuffleWords(words) {
  const keyed = words.map((word) => [Math.random(), word]);
  return keyed.sort((a, b) => a[0] - b[0]).map(([, word]) => word);
}

function renderEnrollmentForm() {
  const { passphrase, words } = abilities;
  getElement("modes").hidden = !abilities.prompts;
  getElement("words-field").hidden = !(getElement("words").required = passphrase === "typed");
  getElement("words-label").textContent = isPrompted() ? "Words to draw from" : "Passphrase";
  getElement("words").value = isPrompted() ? words.join(" ") : "";
  getElement("hint").textContent = isPrompted()
    ? "You will read them three times. Each prompt then asks for a few, so an old recording is of no use."
    : {
        typed: `Three words or more are best. This bundle knows, for example: ${words.join(", ")}.`,
        learned: "Think of a passphrase of three words or more, in any language. It is learned from your voice.",
        none: "This bundle listens to the voice alone, so you may say anything.",
      }[passphrase];
}

async function enrollUser(user, text) {
  const words = [...new Set(text.split(/\s+/))];
  if (users.some((each) => each.user.normalize() === user.normalize())) {
    throw new Error(`${user} is already enrolled. Remove them first.`);
  }
  if (isPrompted() && words.length < LEAST_PROMPT_WORDS) throw new Error("Give at least four different words.");
  if (text) await sendRequest("POST", "words", { text });
  const texts = isPrompted() ? Array.from({ length: TAKES }, () => shuffleWords(words).join(" ")) : null;
  const toSay = text || (abilities.passphrase === "learned" ? "Your passphrase" : FREE_SPEECH);
  const recordings = Array(TAKES).fill(null);
  const booth = new Booth(`Enroll ${user}`);

  booth.repeatTask(async () => {
    for (let take; (take = recordings.indexOf(null)) >= 0; ) {
      booth.showInstruction(`Recording ${take + 1} of ${TAKES}. Press Record, and say:`, texts?.[take] ?? toSay);
      recordings[take] = await booth.recordAudio();
    }
    booth.showInstruction("", "");
    booth.showStatus("Enrolling…");
    try {
      await sendRequest("POST", "enroll", { user, recordings, texts, phrase: texts ? null : text || null });
    } catch (error) {
      for (const [, number] of error.message.matchAll(/^recording (\d+):/gm)) recordings[number - 1] = null;
      throw error;
    }
    getElement("enroll").reset();
    renderEnrollmentForm();
    await listUsers();
    booth.showStatus("Enrolled", { tone: "good", reason: "Now try to get in, or let someone else try in your name." });
    await booth.waitForClick("Verify");
    booth.closed.abort();
    verifyUser({ user, prompted: Boolean(texts) });
  });
}

// Verifying

function describeScore({ accepted, score, threshold, reason }) {
  if (reason === "unusable_audio") return "";
  const overruled = !accepted && score >= threshold ? " A further check overruled it." : "";
  return `The score is ${score.toFixed(1)}, and the threshold ${threshold.toFixed(1)}.${overruled}`;
}

function verifyUser({ user, prompted }) {
  const booth = new Booth(`Verify ${user}`);
  booth.repeatTask(async () => {
    const issued = prompted ? await sendRequest("POST", "prompt", { user }) : null;
    const toSay = issued?.prompt ?? (abilities.passphrase === "none" ? FREE_SPEECH : "Your passphrase");
    booth.showStatus("");
    const step = issued ? `Within ${issued.valid_seconds} seconds, press Record and say:` : "Press Record, and say:";
    booth.showInstruction(step, toSay);
    const recording = await booth.recordAudio();
    booth.showStatus("Checking…");
    const verdict = await sendRequest("POST", "verify", { user, recording, prompt: issued?.prompt });
    booth.showStatus(verdict.accepted ? "Accepted" : "Rejected", {
      tone: verdict.accepted ? "good" : "bad",
      reason: verdict.accepted ? `This is ${user}.` : formatSentence(verdict.detail),
      figures: describeScore(verdict),
    });
    booth.showInstruction(issued ? "The prompt was:" : "", issued?.prompt ?? "", verdict.detail);
  });
}

// The users

async function removeUser(user) {
  if (!confirm(`Remove ${user}? They would have to enroll again.`)) return;
  await sendRequest("DELETE", `users?${new URLSearchParams({ user })}`);
  await listUsers(`Removed ${user}.`);
  getElement("users-title").focus();
}

function createUserRow(each) {
  const row = getElement("user").content.cloneNode(true);
  const kind = each.prompted ? "Random words" : abilities.passphrase === "none" ? "Any speech" : "Passphrase";
  row.querySelector("bdi").textContent = each.user;
  row.querySelector("small").textContent = each.usable ? kind : "Enrolled with another bundle";
  row.querySelector(".verify").disabled = !each.usable;
  row.querySelector(".verify").onclick = () => verifyUser(each);
  row.querySelector(".remove").onclick = createEventHandler("trouble", () => removeUser(each.user));
  for (const button of row.querySelectorAll("button")) {
    button.setAttribute("aria-label", `${button.textContent} ${each.user}`);
  }
  return row;
}

async function listUsers(news = "") {
  users = await sendRequest("GET", "users");
  getElement("users").replaceChildren(...users.map(createUserRow));
  getElement("news").textContent = `${news} ${users.length ? "" : "Nobody is enrolled."}`.trim();
}

// Starting

/** An event handler that shows the action's error in that element. */
function createEventHandler(id, action) {
  return async (event) => {
    event?.preventDefault();
    getElement(id).textContent = "";
    await action().catch((error) => (getElement(id).textContent = formatSentence(error.message)));
  };
}

/** Return the token in the URL's fragment, or else the one in this tab's history entry, which survives a reload. */
function readUrlToken() {
  return new URLSearchParams(location.hash.slice(1)).get("token") ?? history.state?.token ?? "";
}

async function initializePage(newToken) {
  token = newToken;
  history.replaceState({ token }, "", location.pathname); // removes the token from the address bar
  try {
    abilities = await sendRequest("GET", "bundle");
  } catch (error) {
    if (error.status !== 401) throw error;
    getElement("unlock").hidden = false;
    getElement("token").focus();
    if (token) throw new Error("That is not the token.");
    return;
  }
  getElement("keeping").textContent = abilities.keeps_audio
    ? "This service keeps your enrollment recordings until you are removed."
    : "This service keeps a model of your voice, and no recording.";
  renderEnrollmentForm();
  await listUsers();
  getElement("unlock").hidden = true;
  getElement("work").hidden = false;
  if (getElement("token").value) getElement("name").focus();
}

getElement("modes").onchange = renderEnrollmentForm;
getElement("unlock").onsubmit = createEventHandler("trouble", () => initializePage(getElement("token").value.trim()));
getElement("enroll").onsubmit = createEventHandler("enroll-trouble", () => {
  return enrollUser(getElement("name").value.trim(), getElement("words").value.trim());
});
window.onhashchange = createEventHandler("trouble", () => initializePage(readUrlToken()));
window.onhashchange();
