// The batch at the page's address, and one of its samples after each op.

import * as parts from "./parts.js";
import { go, place } from "./place.js";
import { load, versionOf } from "./server.js";

const { byId } = parts;
const ROWS = 32;

let shownPlace = "";
let steps = 0;

// Under a budget an address counts whole batches, and only the server knows where each begins.
const usualSize = (pipeline) => (pipeline.batches ? 1 : pipeline.batch.size);

export async function showBatch(pipeline) {
  const wanted = place();
  const { epoch, step, rank, world_size, seed, first = 0 } = wanted;
  const pinned = { fingerprint: pipeline.fingerprint, epoch, ...(seed && { seed }) };
  const size = wanted.batch_size ?? usualSize(pipeline);
  const query = { ...pinned, step, rank, world_size, batch_size: size, first, count: ROWS };
  const round = pipeline.batch.last === "drop" ? Math.floor : Math.ceil;
  steps = round((pipeline.batches ?? pipeline.samples) / (size * world_size));
  showAddress(pipeline, wanted);

  const firstPosition = (step * size + Number(first)) * world_size + Number(rank);
  let position = wanted.position ?? Math.min(firstPosition, pipeline.samples - 1);
  const shown = load(byId("batch"), pipeline, "preview.json", query, batchParts);
  if (pipeline.batches && !wanted.position) {
    if (!(await shown)) return;
    position = Number(byId("batch").querySelector(".tile")?.dataset.position) || 0;
  }
  load(byId("trace"), pipeline, "trace", { ...pinned, position }, (trace) => {
    const draws = `the draws of epoch ${epoch}${seed ? ` and seed ${seed}` : ""}`;
    byId("traced").textContent = `${trace.name}, id ${trace.id}, with ${draws}`;
    return [parts.trace(trace.stages)];
  });
  if (!(await shown)) return;
  for (const button of byId("batch").querySelectorAll("[data-position]")) {
    button.ariaPressed = String(button.dataset.position === String(position));
  }
}

function showAddress(pipeline, wanted) {
  const here = versionOf(pipeline) + location.hash;
  if (here === shownPlace) return; // The user may be typing.
  shownPlace = here;
  const form = byId("address");
  for (const input of form.querySelectorAll("input")) {
    const value = wanted[input.name] ?? "";
    if (input.value !== value) input.value = value;
  }
  form.elements.batch_size.parentElement.hidden = Boolean(pipeline.batches);
  byId("previous").disabled = !(wanted.step > 0 || wanted.epoch > 0);

  const usual = { seed: pipeline.seed, batch_size: usualSize(pipeline) };
  const overrides = Object.entries(usual).flatMap(([key, value]) => {
    form.elements[key].placeholder = value;
    const differs = key in wanted && Number(wanted[key]) !== value;
    return differs ? `${key.replace("_", " ")} ${wanted[key]} (the spec has ${value})` : [];
  });
  byId("overrides").hidden = !overrides.length;
  byId("overridden").textContent = `This view uses ${overrides.join(" and ")}.`;
}

function batchParts(batch) {
  const [first, last] = [batch.samples[0].row, batch.samples.at(-1).row];
  const rows = `rows ${first} to ${last} of ${parts.number(batch.rows)}`;
  byId("rows").textContent = `${rows} · ${parts.counted(batch.steps, "step")} an epoch`;
  const page = (label, start) =>
    Object.assign(parts.make("button", label), { onclick: () => go({ first: start }) });
  const unshown = batch.skipped.length - ROWS;
  return [
    ...batch.skipped.slice(0, ROWS).map(parts.skipped),
    ...(unshown > 0 ? [parts.make("p.note", `${parts.number(unshown)} more were skipped.`)] : []),
    parts.make("div.tiles", batch.samples.map(parts.tile)),
    parts.make(
      "div.controls.paging",
      first > 0 && page("Earlier rows", Math.max(first - ROWS, 0)),
      last + 1 < batch.rows && page("Later rows", last + 1),
    ),
  ];
}

function turn(by) {
  const { epoch, step } = place();
  const next = Number(step) + by;
  if (next < 0) go({ epoch: epoch - 1, step: steps - 1 });
  else go(next < steps ? { step: next } : { epoch: Number(epoch) + 1, step: 0 });
}

byId("address").onchange = ({ currentTarget: form }) => {
  if (form.reportValidity()) go(Object.fromEntries(new FormData(form)));
};
byId("as-specified").onclick = () => go({ seed: "", batch_size: "" });
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(+1);
byId("batch").onclick = ({ target }) => {
  const position = target.closest("[data-position]")?.dataset.position;
  if (position === undefined) return;
  go({ first: place().first ?? 0, position });
  byId("trace-card").scrollIntoView({ block: "nearest" });
};
byId("trace").onclick = ({ target }) => {
  const shown = target.closest(".enlarge")?.querySelector(".player, img");
  if (!shown) return;
  byId("enlarged").replaceChildren(shown.cloneNode(true));
  byId("enlarged").showModal();
};
// One sound at a time. The event does not bubble, so it is caught on its way down.
byId("trace").addEventListener("play", ({ target }) => {
  for (const audio of byId("trace").querySelectorAll("audio")) if (audio !== target) audio.pause();
}, { capture: true });
byId("enlarged").onclick = () => byId("enlarged").close();
