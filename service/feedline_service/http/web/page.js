// What is shown is decided by the address after the #, so that any view can be linked to.

import * as parts from "./parts.js";

const ROWS = 32;
const POLL_MILLISECONDS = 1000;
const POLLS_PER_LISTING = 4;
const HISTORY = 60;
const MOST_POLLED = 20;
const DEFAULTS = { epoch: "0", step: "0", rank: "0", world_size: "1" };

const byId = (id) => document.getElementById(id);
const rates = new Map();
const links = new Map();
const requests = {};
let pipelines = null;
let shownHeading = "";
let steps = 0;

class Refusal extends Error {}

async function get(path, query = {}, signal = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const answer = await fetch(`v1/${path}?${new URLSearchParams(query)}`, { headers, signal });
  if (answer.ok) return answer.json();
  const problem = await answer.json().catch(() => ({ detail: `HTTP ${answer.status}` }));
  throw new (answer.status === 401 ? Refusal : Error)(problem.detail);
}

const pathOf = (name, route) => `pipelines/${encodeURIComponent(name)}/${route}`;
const hashOf = (wanted) => `#${new URLSearchParams(wanted)}`;

function place() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { pipeline: pipelines?.[0]?.name, ...DEFAULTS, ...given };
}

function go(changes) {
  const { position, first, ...batch } = place();
  location.hash = hashOf({ ...batch, ...changes });
}

function showOnly(shown) {
  for (const id of ["login", "empty", "pipeline"]) byId(id).hidden = id !== shown;
}

// Fills an element from a route, unless it shows that already. A newer call stops an older one.
async function load(id, route, query, render) {
  const key = JSON.stringify([route, query]);
  if (requests[id]?.key === key) return;
  requests[id]?.stop.abort();
  const { stop } = (requests[id] = { key, stop: new AbortController() });
  const element = byId(id);
  element.ariaBusy = "true";
  try {
    element.replaceChildren(...render(await get(route, query, stop.signal)));
  } catch (error) {
    if (stop.signal.aborted) return;
    const again = parts.make("button", "Try again");
    again.onclick = () => (delete requests[id], show());
    element.replaceChildren(parts.problem(error.message), again);
    requests[id].failed = true;
  }
  element.ariaBusy = "false";
}

function show() {
  if (!pipelines) return;
  showLinks();
  const wanted = place();
  showOnly(wanted.pipeline ? "pipeline" : "empty");
  if (!wanted.pipeline) return;
  const pipeline = pipelines.find(({ name }) => name === wanted.pipeline);
  showHeading(wanted.pipeline, pipeline);
  if (pipeline?.fingerprint) showBatch(pipeline, wanted);
}

function showLinks() {
  const names = pipelines.map(({ name }) => name);
  // The links are kept between polls, so that none loses the focus or a click.
  if (names.join("/") !== [...links.keys()].join("/")) {
    links.clear();
    for (const name of names) links.set(name, parts.make("a"));
    byId("pipelines").replaceChildren(...links.values());
  }
  for (const pipeline of pipelines) {
    const link = links.get(pipeline.name);
    link.href = hashOf({ pipeline: pipeline.name });
    link.ariaCurrent = pipeline.name === place().pipeline ? "page" : null;
    link.replaceChildren(...parts.pipelineEntry(pipeline, rates.get(pipeline.name)?.at(-1)));
  }
}

function showHeading(name, pipeline) {
  const { status, progress, error, fingerprint, warnings = [] } = pipeline ?? {};
  const heading = JSON.stringify([name, status, progress, error, fingerprint, pipeline?.spec]);
  if (heading === shownHeading) return;
  shownHeading = heading;
  document.title = `${name} · Feedline`;
  byId("name").textContent = name;
  byId("facts").replaceChildren(...parts.facts(pipeline ?? {}));
  byId("spec").textContent = JSON.stringify(pipeline?.spec, null, 2);
  byId("ready").hidden = !fingerprint;
  const notes = [
    !pipeline && parts.problem("There is no such pipeline."),
    error && parts.problem(error.detail),
    status === "indexing" && parts.make("p.note", `Indexing: ${parts.number(progress)} so far.`),
    ...warnings.map((warning) => parts.make("p.note", warning)),
  ];
  byId("notes").replaceChildren(...notes.filter(Boolean));
}

async function showBatch(pipeline, wanted) {
  const { name, fingerprint } = pipeline;
  const { epoch, step, rank, world_size, first = 0 } = wanted;
  const pinned = { fingerprint, epoch, ...(wanted.seed && { seed: wanted.seed }) };
  const size = wanted.batch_size ?? pipeline.batch.size;
  const query = { ...pinned, step, rank, world_size, batch_size: size, first, count: ROWS };
  const round = pipeline.batch.last === "drop" ? Math.floor : Math.ceil;
  steps = round(pipeline.samples / (size * world_size));
  for (const input of byId("address").querySelectorAll("input:not(:focus)")) {
    input.value = wanted[input.name];
  }
  byId("previous").disabled = !(step > 0 || epoch > 0);

  const firstPosition = (step * size + Number(first)) * world_size + Number(rank);
  const position = wanted.position ?? Math.min(firstPosition, pipeline.samples - 1);
  load("trace", pathOf(name, "trace"), { ...pinned, position }, (trace) => {
    byId("traced").textContent = `${trace.name}, with the draws of epoch ${epoch}`;
    return [parts.trace(trace.stages)];
  }).then(() => requests.trace.failed && (byId("traced").textContent = ""));
  await load("batch", pathOf(name, "preview.json"), query, batchParts);
  if (requests.batch.failed) byId("rows").textContent = "";
  for (const button of byId("batch").querySelectorAll("[data-position]")) {
    button.ariaPressed = String(button.dataset.position === String(position));
  }
}

function batchParts(batch) {
  const [first, last] = [batch.samples[0].row, batch.samples.at(-1).row];
  const rows = `rows ${first} to ${last} of ${parts.number(batch.rows)}`;
  byId("rows").textContent = `${rows} · ${parts.counted(batch.steps, "step")} an epoch`;
  const page = (label, start) =>
    Object.assign(parts.make("button", label), { onclick: () => go({ first: start }) });
  return [
    ...batch.skipped.slice(0, ROWS).map(parts.skipped),
    parts.make("div.tiles", batch.samples.map(parts.tile)),
    parts.make(
      "div.controls.paging",
      first > 0 && page("Earlier rows", Math.max(first - ROWS, 0)),
      last + 1 < batch.rows && page("Later rows", last + 1),
    ),
  ];
}

function showStats(name, stats) {
  byId("rate").textContent = parts.number(stats.samples_per_second);
  byId("history").replaceChildren(parts.sparkline(rates.get(name)));
  byId("counts").replaceChildren(...parts.counts(stats));
  byId("verdict").textContent =
    stats.samples_per_second > 0 ? stats.verdict.text : "No trainer is drawing from it now.";
  byId("costs").replaceChildren(...parts.costs(stats.stages));
  byId("plan").hidden = !stats.rewrites.length;
  byId("rewrites").replaceChildren(...stats.rewrites.map((text) => parts.make("li", text)));
}

async function pollStats(name) {
  // It may have been deleted since the listing, which the next listing will show.
  const stats = await get(pathOf(name, "stats")).catch(() => null);
  if (!stats) return;
  rates.set(name, [...(rates.get(name) ?? []), stats.samples_per_second].slice(-HISTORY));
  if (name === place().pipeline) showStats(name, stats);
}

async function poll(relist) {
  try {
    if (relist || !pipelines) {
      const [listing, info] = await Promise.all([get("pipelines"), get("info")]);
      pipelines = listing.pipelines;
      byId("server").textContent = `v${info.version} · ${parts.counted(info.workers, "worker")}`;
      byId("offline").hidden = true;
      show();
    }
    const polled = pipelines.filter(
      ({ name, fingerprint }, at) => fingerprint && (at < MOST_POLLED || name === place().pipeline),
    );
    await Promise.all(polled.map(({ name }) => pollStats(name)));
    showLinks();
  } catch (error) {
    if (error instanceof Refusal) return askForToken();
    byId("offline").textContent = `The server is not answering: ${error.message}`;
    byId("offline").hidden = false;
  }
}

function askForToken() {
  byId("refusal").hidden = !sessionStorage.getItem("token");
  sessionStorage.removeItem("token");
  pipelines = null;
  showOnly("login");
  byId("token").focus();
}

function turn(by) {
  const { epoch, step } = place();
  const next = Number(step) + by;
  if (next < 0) go({ epoch: epoch - 1, step: steps - 1 });
  else go(next < steps ? { step: next } : { epoch: Number(epoch) + 1, step: 0 });
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  poll(true);
};
byId("address").onchange = ({ currentTarget: form }) => {
  if (form.reportValidity()) go(Object.fromEntries(new FormData(form)));
};
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(+1);
byId("batch").onclick = ({ target }) => {
  const position = target.closest("[data-position]")?.dataset.position;
  if (position === undefined) return;
  go({ first: place().first ?? 0, position });
  byId("trace-card").scrollIntoView({ block: "nearest" });
};
byId("trace").onclick = ({ target }) => {
  const image = target.closest(".enlarge")?.querySelector("img");
  if (!image) return;
  byId("enlarged").firstElementChild.src = image.src;
  byId("enlarged").showModal();
};
byId("enlarged").onclick = () => byId("enlarged").close();
window.onhashchange = () => {
  show();
  if (pipelines) pollStats(place().pipeline);
};

for (let round = 0; ; round++) {
  if (!document.hidden && byId("login").hidden) await poll(round % POLLS_PER_LISTING === 0);
  await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
}
