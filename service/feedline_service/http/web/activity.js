// What each pipeline is doing: its rate, its verdict, its time per op and its bad samples.

import * as parts from "./parts.js";
import { ask, load, pathOf, versionOf } from "./server.js";

const { byId } = parts;
const HISTORY = 60;
const POLLS_FOR_A_REPORT = 2;
const BAD_SHOWN = 50;

let activities = new Map();
let shownRewrites = "";

export const activityOf = (pipeline) => activities.get(versionOf(pipeline));

export const forgetActivity = () => activities.clear();

export function noteActivity(pipelines, statsByName) {
  const served = pipelines.filter(({ name }) => Object.hasOwn(statsByName, name));
  activities = new Map(
    served.map((each) => [versionOf(each), advanced(statsByName[each.name], activityOf(each))]),
  );
}

function advanced(stats, { rates = [], unreported = 0 } = {}) {
  const isLive = Boolean(stats.loaders || stats.streams || stats.samples_per_second);
  unreported = isLive && !stats.loaders ? unreported + 1 : 0;
  // A run begins by filling buffers, far faster than its trainer takes from them.
  const rate = unreported && unreported <= POLLS_FOR_A_REPORT ? null : stats.samples_per_second;
  const unit = unreported > POLLS_FOR_A_REPORT ? "samples/s sent" : "samples/s";
  return { stats, isLive, unreported, rate, unit, rates: [...rates, rate ?? 0].slice(-HISTORY) };
}

export function showActivity(pipeline) {
  const { stats, isLive, rate = null, unit = "samples/s", rates } = activityOf(pipeline) ?? {};
  const verdict = isLive ? stats.verdict.text : "No trainer is drawing from it now.";
  byId("rate").textContent = rate === null ? "–" : parts.rate(rate);
  byId("unit").textContent = unit;
  byId("history").replaceChildren(...(stats ? [parts.sparkline(rates)] : []));
  byId("counts").replaceChildren(...(stats ? parts.counts(stats, isLive) : []));
  byId("verdict").textContent = stats ? verdict : "There are no current figures.";
  byId("costs").replaceChildren(...(stats ? parts.costs(stats.stages) : []));
  showRewrites(stats?.rewrites ?? []);
  showBadSamples(pipeline, stats?.bad_samples ?? 0);
}

function showRewrites(rewrites) {
  if (rewrites.join() === shownRewrites) return;
  shownRewrites = rewrites.join();
  byId("plan").hidden = !rewrites.length;
  byId("rewrites").replaceChildren(...rewrites.map((text) => parts.make("li", text)));
}

function showBadSamples(pipeline, count) {
  byId("bad-card").hidden = !count;
  if (!count) return;
  const shown = Math.min(count, BAD_SHOWN);
  const part = shown < count ? `; the first ${shown} are shown` : "";
  byId("bad-count").textContent = `${parts.number(count)} met so far${part}`;
  byId("download").onclick = () => download(pipeline.name);
  load(byId("bad"), pipeline, "bad-samples", { count: shown }, ({ samples }) =>
    samples.map(parts.badSample),
  );
}

// A plain link could not carry the token.
async function download(name) {
  try {
    const href = URL.createObjectURL(await (await ask(pathOf(name, "bad-samples.jsonl"))).blob());
    Object.assign(parts.make("a"), { href, download: `${name}-bad-samples.jsonl` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    alert(`The list could not be fetched. ${error.message}`);
  }
}
