// The pages work without this script. It keeps them up to date, and saves a few page loads.
"use strict";

const POLL_MS = 2000;
// Ranges move with the clock, and the status changes without the ledger.
const STALE_MS = 20000;
const GIVE_UP_MS = 30000;
const page = document.getElementById("page");
const tip = document.getElementById("tip");
let madeAt = Date.now();
let tipOwner = null;
let latestRequest = 0;
let requestsUnderWay = 0;

// Changes only what differs, so that focus, selection, scrolling and open folds stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...old.children].filter((each) => each.id)) {
    if (wanted.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? byId.get(child.id) : next && !next.id && next.nodeName === child.nodeName && next;
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match || child, next);
    if (match) morph(match, child);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

async function refresh(headers = {}) {
  const request = ++latestRequest;
  requestsUnderWay++;
  const options = { headers: { accept: "text/html", ...headers }, signal: AbortSignal.timeout(GIVE_UP_MS) };
  const reply = await fetch(location.href, options).catch(() => null);
  const text = await reply?.text().catch(() => null);
  requestsUnderWay--;
  document.getElementById("offline")?.toggleAttribute("hidden", text != null && reply.status < 500);
  if (reply?.redirected) location.reload(); // to the sign-in page
  // A page that says what is wrong, as of a loop that was forgotten, takes the place of the old one too.
  if (!text || reply.status >= 500 || reply.redirected || request !== latestRequest) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (!fresh.getElementById("page")) return;
  const focused = document.activeElement;
  document.title = fresh.title;
  morph(page, fresh.getElementById("page"));
  if (!focused.isConnected) selectedRow()?.focus({ preventScroll: true });
  madeAt = Date.now();
}

async function poll() {
  const started = Date.now();
  try {
    if (page.dataset.revision && !document.hidden && !requestsUnderWay) {
      const isCurrent = started - madeAt < STALE_MS && !page.querySelector(":is(h1, td) .running");
      await refresh({ "x-revision": isCurrent ? page.dataset.revision : "none" });
    }
  } finally {
    // A page that is slow to make asks less often, so that it never keeps the server busy. A running turn cannot wait.
    const restMs = page.querySelector("h1 .running") ? 0 : 10 * Math.min(Date.now() - started, 3000);
    setTimeout(poll, Math.max(POLL_MS, restMs));
  }
}

function selectedRow() {
  return document.querySelector(".line[aria-current]");
}

function goTo(line) {
  for (let fold = line.parentNode.closest("details"); fold && !line.matches("summary"); fold = fold.parentNode.closest("details")) {
    fold.open = true;
  }
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "nearest" });
}

async function choose(link) {
  history.replaceState(null, "", link.getAttribute("href"));
  selectedRow()?.removeAttribute("aria-current");
  const row = document.getElementById(`row-${link.dataset.row}`);
  row?.setAttribute("aria-current", "true");
  // Until the server answers, the panel holds another row's figures.
  document.querySelector(".panel").setAttribute("aria-busy", "true");
  madeAt = 0;
  if (row) goTo(row);
  await refresh();
  // On a phone, the panel has now taken the lower half of the screen.
  if (row === document.activeElement) goTo(row);
}

function close() {
  const button = document.querySelector(".panel .close");
  if (!button) return;
  selectedRow()?.focus();
  choose(button);
}

function stepThroughRows(line, step) {
  const isShown = (each) => !(each.matches("summary") ? each.parentNode : each).parentNode.closest("details:not([open])");
  const lines = [...document.querySelectorAll(".lines :is(a, summary).line")].filter(isShown);
  goTo(lines[lines.indexOf(line) + step] ?? line);
}

function showTip(owner, x, y) {
  tipOwner = owner;
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.getAttribute("aria-label");
  const fitsBelow = y + tip.offsetHeight + 24 < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${fitsBelow ? y + 16 : y - tip.offsetHeight - 8}px`;
}

function showTipOfFocus() {
  const owner = document.querySelector(".tip:focus-visible");
  const box = owner?.getBoundingClientRect();
  showTip(owner, box?.right, box?.top);
}

document.addEventListener("click", (event) => {
  // A finger cannot hover, so the first tap shows the figures, and the second follows the link.
  const owner = event.target.closest(".tip:not([data-row])");
  if (event.pointerType === "touch" && owner !== tipOwner) {
    showTip(owner, event.clientX, event.clientY);
    if (owner) return event.preventDefault();
  }
  const link = event.target.closest("[data-row]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.dataset.row) choose(link);
  else close();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.querySelector(".ranges details")?.removeAttribute("open");
    close();
  }
  const { target, key } = event;
  const down = target.matches(".lines .line") && { ArrowDown: 1, ArrowUp: -1 }[key];
  const side = target.matches(".columns a") && { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[key];
  const panel = key === "Tab" && document.querySelector(".panel.chosen");
  if (event.altKey || event.metaKey) return;
  if (down) stepThroughRows(target, down);
  else if (side) target[side].closest(".columns a")?.focus();
  else if (panel && !event.shiftKey && target === selectedRow()) panel.focus();
  else if (panel && event.shiftKey && target.matches(".panel, .panel .close")) goTo(selectedRow());
  else return;
  event.preventDefault();
});

// A form would put its empty fields into the address too.
document.addEventListener("formdata", (event) => {
  const entries = [...event.formData];
  for (const [name] of entries) event.formData.delete(name);
  for (const [name, value] of entries) if (value) event.formData.append(name, value);
}, true);

document.addEventListener("change", (event) => {
  if (!event.target.matches(".controls :is(select, input)")) return;
  sessionStorage.setItem("control", [...event.target.form.elements].indexOf(event.target));
  event.target.form.requestSubmit();
});

document.addEventListener("pointermove", (event) => {
  if (event.pointerType !== "touch") showTip(event.target.closest?.(".tip"), event.clientX, event.clientY);
});
document.addEventListener("keyup", showTipOfFocus);
addEventListener("scroll", showTipOfFocus);

// After a filter has loaded the page anew, the keyboard goes on from the same control.
document.getElementById("filters")?.elements[sessionStorage.getItem("control")]?.focus();
sessionStorage.removeItem("control");
// On going back, the browser would restore the choice that led away from this page.
addEventListener("pageshow", () => document.getElementById("filters")?.reset());
selectedRow()?.scrollIntoView({ block: "nearest" });

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `looptally_tz=${zone}; path=/; max-age=31536000; samesite=lax`;
if (zone !== page.dataset.zone && document.querySelector("footer")) refresh();
setTimeout(poll, POLL_MS);
