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

// Changes only what differs, so that selected text and typed values stay as they are.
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

// A row gets another id when a better source arrives. It is then the nearest in time of its kind.
function nearest(row, candidates) {
  const distance = (each) => Math.abs(Date.parse(each.dataset.at) - Date.parse(row.dataset.at));
  const alike = [...candidates].filter((each) => each.dataset.step === row.dataset.step);
  return alike.find((each) => each.id === row.id) ?? alike.sort((a, b) => distance(a) - distance(b))[0];
}

// Returns a function that finds the element again, or what has taken its place.
function bookmark(element) {
  const owner = element?.closest("#page [id]");
  if (!owner) return () => null;
  const within = (root) => (root ? [root, ...root.querySelectorAll(element.localName)] : []);
  const position = within(owner).indexOf(element);
  const heir = () => (owner.dataset.at ? nearest(owner, page.querySelectorAll("[data-at]")) : document.getElementById(owner.id));
  return () => (element.isConnected ? element : within(heir())[position]);
}

// Rows move and are replaced as sources arrive. The folds, the focus and the row being read must not.
function keepingPlace(change) {
  const top = (element) => element.getBoundingClientRect().top;
  const isInView = (element) => element.checkVisibility() && top(element) >= 0 && top(element) < innerHeight;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const anchor = [...all(".line:focus"), ...all(".line[aria-current]"), ...(scrollY ? all("[data-at], tr[id]") : [])].find(isInView);
  const [findAnchor, findFocus] = [anchor, document.activeElement].map(bookmark);
  const anchorTop = anchor && top(anchor);
  const folds = all(".lines details");
  change();
  const replaced = folds.filter((fold) => !fold.isConnected);
  for (const fold of all(".lines details")) if (!folds.includes(fold)) fold.open = nearest(fold, replaced)?.open ?? true;
  const focus = findFocus();
  if (focus && focus !== document.activeElement) reveal(focus).focus({ preventScroll: true });
  if (findAnchor()?.checkVisibility()) scrollBy(0, top(findAnchor()) - anchorTop);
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
  document.title = fresh.title;
  keepingPlace(() => morph(page, fresh.getElementById("page")));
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

function reveal(element) {
  let fold = element.matches("summary") ? element.parentNode : element;
  while ((fold = fold.parentNode.closest("details"))) fold.open = true;
  return element;
}

function goTo(line) {
  reveal(line).focus({ preventScroll: true });
  line.scrollIntoView({ block: "nearest" });
}

async function choose(link) {
  selectedRow()?.removeAttribute("aria-current");
  const row = document.getElementById(`row-${link.dataset.row}`);
  history.replaceState(null, "", link.getAttribute("href") + (row ? `&step=${row.dataset.step}&at=${row.dataset.at}` : ""));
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
  else if (side) target[side]?.closest(".columns a")?.focus();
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
// A link has led to this row. On a reload or on going back, the browser restores the scroll position.
selectedRow()?.focus({ preventScroll: true });
if (performance.getEntriesByType("navigation")[0].type === "navigate") selectedRow()?.scrollIntoView({ block: "center" });

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `looptally_tz=${zone}; path=/; max-age=31536000; samesite=lax`;
if (zone !== page.dataset.zone && document.querySelector("footer")) refresh();
setTimeout(poll, POLL_MS);
