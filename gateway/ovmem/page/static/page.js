// The server renders everything. This posts actions, swaps in the regions that changed, and handles keys.

const LIVE_MS = 2000;
const BUSY_MS = 500;
const TIMEOUT_MS = 20000;
const GONE = "ovmem does not answer. If `ovmem ui` has ended, start it again and open its new URL.";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const [editor, toasts, bulk, offline] = ["#editor", "#toasts", "#bulk", "#offline"].map((each) => $(each));
const search = $("[data-search]");
const rendered = new Map($$("[data-region]").map((region) => [region.id, region.outerHTML]));
let viewUrl = $("[data-url]")?.dataset.url ?? location.href;
let loads = 0;
let timer, typing;

function say(text, bad = false) {
  $("#said")?.remove();
  if (!text) return;
  const toast = Object.assign(document.createElement("p"), { id: "said", textContent: text });
  toast.className = bad ? "toast bad" : "toast";
  toasts.append(toast);
  setTimeout(() => toast.remove(), bad ? 12000 : 3500);
}

async function get(url) {
  const gone = () => Promise.reject(new Error(GONE));
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(gone);
  const text = await response.text().catch(gone);
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) throw new Error($("#error", page)?.textContent ?? text);
  return page;
}

async function post(action, fields) {
  try {
    // An undo must arrive though the tab is closed at once. A memory's text may be too long for that.
    const response = await fetch(action, { method: "POST", body: fields, keepalive: action !== "save" });
    const isJson = response.headers.get("content-type") === "application/json";
    return isJson ? await response.json() : { error: await response.text() };
  } catch {
    return { error: GONE };
  }
}

// Loading the view again

async function refresh() {
  const load = ++loads;
  clearTimeout(timer);
  try {
    const page = await get(viewUrl);
    if (load !== loads) return;
    for (const region of $$("[data-region]", page)) swap(region);
    showDeletions($$("[data-deletion]", page));
    showFailure("");
  } catch (error) {
    if (load !== loads) return;
    showFailure(error.message);
  }
  settle();
}

function showFailure(text) {
  offline.hidden = !text;
  $("span", offline).textContent = text;
}

function swap(region) {
  const old = document.getElementById(region.id);
  if (!old || rendered.get(region.id) === region.outerHTML) return;
  rendered.set(region.id, region.outerHTML);
  const active = old.contains(document.activeElement) && document.activeElement;
  const row = active && active.closest("[data-row]");
  const place = $$("[data-row]", old).indexOf(row);
  const checked = $$("[type=checkbox]:checked", old);
  const opened = $$("details[open]", old);
  old.replaceWith(region);
  const again = (element) => document.getElementById(element.id);
  for (const box of checked.map(again)) if (box) box.checked = true;
  for (const details of opened.map(again)) if (details) details.open = true;
  // When its row has gone, the focus goes to the one that took its place.
  const rows = $$("[data-row]", region);
  const next = active && (again(active) ?? (row && (again(row) ?? rows[place] ?? rows.at(-1))));
  if (next) next.focus({ preventScroll: true });
}

function showDeletions(deletions) {
  for (const old of $$("[data-deletion]")) {
    const same = deletions.find((deletion) => deletion.id === old.id);
    if (same) old.toggleAttribute("data-busy", "busy" in same.dataset);
    else old.remove();
  }
  toasts.prepend(...deletions.filter((deletion) => !document.getElementById(deletion.id)));
}

function settle() {
  for (const fuse of $$(".fuse:not([style])")) fuse.style.animationDuration = `${fuse.parentNode.dataset.left}s`;
  markMatches();
  countChosen();
  const wait = !offline.hidden ? LIVE_MS : $("[data-busy]") ? BUSY_MS : $("[data-live]") && LIVE_MS;
  if (wait && !document.hidden) timer = setTimeout(refresh, wait);
}

function markMatches() {
  const words = ($("#q")?.value ?? $("[data-words]")?.dataset.words)?.match(/[\p{L}\p{N}]+/gu);
  if (!CSS.highlights) return;
  const marks = new Highlight();
  const pattern = words && new RegExp(`(?<![a-z])(?:${words.join("|")})`, "giu");
  for (const root of words ? $$("[data-searched]") : []) {
    const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const match of texts.currentNode.data.matchAll(pattern)) {
        const range = new Range();
        range.setStart(texts.currentNode, match.index);
        range.setEnd(texts.currentNode, match.index + match[0].length);
        marks.add(range);
      }
    }
  }
  CSS.highlights.set("match", marks);
}

function runSearch() {
  clearTimeout(typing);
  const query = new URLSearchParams([...new FormData(search)].filter(([, value]) => value));
  viewUrl = `${location.pathname}${query.size ? "?" : ""}${query}`;
  // A prompt may hold a secret, so it stays out of the browser's history.
  if (!("prompt" in search.dataset)) history.replaceState(null, "", viewUrl);
  refresh();
}

search?.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(runSearch, "prompt" in search.dataset ? 350 : 70);
});
search?.addEventListener("submit", (event) => {
  event.preventDefault();
  runSearch();
});
if (search && "prompt" in search.dataset) {
  // It goes to another project by way of the tab's storage, and so through no link.
  $("aside").addEventListener("click", ({ target }) => {
    if (target.closest(".places a")) sessionStorage.prompt = $("#q").value;
  });
  $("#q").value ||= sessionStorage.prompt ?? "";
  if (sessionStorage.prompt) runSearch();
  delete sessionStorage.prompt;
}
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("focus", refresh);

// Acting

const chosen = () => $$("[form=bulk]:checked");

function countChosen() {
  if (bulk) $("#chosen").value = chosen().length;
}

function choose(checked) {
  for (const box of $$("[form=bulk]")) box.checked = checked;
  countChosen();
}

async function act(button) {
  const fields = new URLSearchParams(button.dataset.fields);
  const inBulk = bulk?.contains(button);
  for (const pair of inBulk ? new FormData(bulk) : []) fields.append(...pair);
  const { said, error } = await post(button.dataset.post, fields);
  if (!error && button.dataset.then) return location.assign(button.dataset.then);
  if (!error && inBulk) choose(false);
  say(error ?? said, Boolean(error));
  await refresh();
}

const draft = () => String(new URLSearchParams(new FormData($("form", editor))));
let unchanged;

async function edit(url) {
  try {
    editor.replaceChildren($("form", await get(url)));
  } catch (error) {
    say(error.message, true);
    return refresh();
  }
  unchanged = draft();
  editor.showModal();
  const text = $("textarea", editor);
  text.focus();
  text.setSelectionRange(text.value.length, text.value.length);
}

const hasDraft = () => editor.open && draft() !== unchanged;
const mayClose = () => !hasDraft() || confirm("Discard what you typed?");

// After a conflict, only its own buttons change these fields, so saving again never overwrites.
async function save(resolved = {}) {
  const form = $("form", editor);
  const button = $(".primary", form);
  if (button.disabled) return;
  button.disabled = true;
  const fields = new URLSearchParams({ ...Object.fromEntries(new FormData(form)), ...resolved });
  const { said, error, version, theirs } = await post("save", fields);
  button.disabled = false;
  if (!error) {
    editor.close();
    say(said);
    return refresh();
  }
  const notice = $(".notice", form);
  notice.hidden = false;
  $("p", notice).textContent = error;
  Object.assign($("pre", notice), { textContent: theirs ?? "", hidden: !theirs });
  Object.assign($("[data-resolve=version]", notice), { value: version, hidden: !version });
  $("[data-resolve=key]", notice).hidden = version === undefined;
  notice.scrollIntoView({ block: "nearest" });
  $("textarea", form).focus({ preventScroll: true });
}

editor.addEventListener("cancel", (event) => mayClose() || event.preventDefault());
editor.addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
addEventListener("beforeunload", (event) => hasDraft() && event.preventDefault());

document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("button");
  const data = button?.dataset ?? {};
  if (detail > 1) return; // A double click's second half would hit the row that has moved up.
  if (data.post) act(button);
  else if (data.edit) edit(data.edit);
  else if (data.dialog) document.getElementById(data.dialog).showModal();
  else if (data.resolve) save({ [data.resolve]: button.value });
  else if ("close" in data && mayClose()) editor.close();
  else if ("choose" in data) choose(data.choose === "all");
});
document.addEventListener("change", countChosen);

// Keys. An element names its own in data-key.

function step(by) {
  const rows = $$("[data-row]");
  const place = rows.indexOf(document.activeElement.closest("[data-row]"));
  const next = place < 0 ? rows.find((row) => row.getBoundingClientRect().top >= 0) : rows[place + by];
  if (!next) return by < 0 && $("#q")?.focus();
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: next.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
}

function targetOf(key, row) {
  const named = `[data-key="${CSS.escape(key)}"]`;
  if (chosen().length && $(named, bulk)) return $$(named, bulk).find((each) => each.checkVisibility());
  return (row && $(named, row)) || $$(named).find((each) => !each.closest("[data-row], #bulk"));
}

function inField(event, field) {
  if (event.key === "Escape" && field.value) {
    field.value = "";
    runSearch();
  } else if (event.key === "Escape") field.blur();
  else if (event.key === "ArrowDown" && field.tagName === "INPUT") step(1);
  else if (event.key === "Enter" && !event.shiftKey) runSearch();
  else return;
  event.preventDefault();
}

function inEditor(event) {
  if (event.key === "Escape") mayClose() && editor.close(); // A browser lets a second Esc pass the cancel event.
  else if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  else if (!event.repeat) $("form", editor).requestSubmit();
  event.preventDefault();
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.isComposing) return;
  if (editor.open) return inEditor(event);
  if ($("dialog[open]") || target.matches("select, input:not([type])")) return;
  if (target.id === "q") return event.metaKey || event.ctrlKey || inField(event, target);
  const key = event.metaKey && event.key === "Backspace" ? "Delete" : event.key; // A Mac has no Delete key.
  if ((event.metaKey && key !== "Delete") || (event.ctrlKey && !event.altKey)) return;
  if (key === "Backspace") return $("#q")?.value && $("#q").focus(); // The browser then deletes a letter there.
  if (event.altKey && key.length > 1) return;
  const row = target.closest("[data-row]");
  const onRow = target === row;
  if (key === "/" && $("#q")) $("#q").select(), $("#q").focus();
  else if (key === "j" || (key === "ArrowDown" && onRow && row.tagName === "LI")) step(1);
  else if (key === "k" || (key === "ArrowUp" && onRow && row.tagName === "LI")) step(-1);
  else if (key === "Enter" && onRow) $("[data-open]", row)?.click();
  else if (key === "Escape") choose(false);
  else if (key === "a" && bulk) choose(true);
  else {
    // A key that is held down must not forget one row after another.
    const found = !event.repeat && targetOf(key, row);
    if (!found) return;
    found.click();
  }
  event.preventDefault();
});

// The exchange that a URL named may be forgotten, and the conversation must then still reload.
if ($("[data-url]")) history.replaceState(null, "", viewUrl + location.hash);
const here = $(".places [aria-current]");
if (here) here.parentNode.scrollTo(here.offsetLeft - innerWidth / 3, here.offsetTop - innerHeight / 1.5);
settle();
