// Asks the server, and keeps the page's panels filled with its answers.

import { make, problem } from "./parts.js";

export class Refusal extends Error {}
export class Outage extends Error {}

const panels = new Map();

export const pathOf = (name, route) => `pipelines/${encodeURIComponent(name)}/${route}`;

// The fingerprint leaves out the seed and the batch size, which the spec has.
export const versionOf = ({ name, fingerprint, spec }) => JSON.stringify([name, fingerprint, spec]);

function unanswered() {
  throw new Outage("The server did not answer.");
}

export async function ask(path, query = {}, signal = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const url = `v1/${path}?${new URLSearchParams(query)}`;
  const answer = await fetch(url, { headers, signal }).catch(unanswered);
  if (answer.ok) return answer;
  const { detail } = await answer.json().catch(() => ({ detail: `HTTP ${answer.status}` }));
  throw new (answer.status === 401 ? Refusal : answer.status > 501 ? Outage : Error)(detail);
}

export const get = async (...request) => (await ask(...request)).json().catch(unanswered);

// A server whose workers are gone still answers everything else.
export const whyUnready = (signal) =>
  ask("../readyz", {}, signal).then(() => "", (error) => (error instanceof Outage ? error.message : ""));

// Fills an element from a pipeline's route, unless it shows that already. A newer call stops an
// older one. It says whether the element shows the answer.
export function load(element, pipeline, route, query, render) {
  const [version, key] = [versionOf(pipeline), JSON.stringify(query)];
  const earlier = panels.get(element);
  if (earlier?.version === version && earlier.key === key) return earlier.filled;
  earlier?.stop.abort();
  if (earlier?.version !== version) element.replaceChildren();
  const panel = { version, key, stop: new AbortController() };
  panels.set(element, panel);
  panel.filled = fill(element, panel, pathOf(pipeline.name, route), query, render);
  return panel.filled;
}

async function fill(element, panel, path, query, render) {
  element.ariaBusy = "true";
  try {
    element.replaceChildren(...render(await get(path, query, panel.stop.signal)));
    panel.error = null;
  } catch (error) {
    if (panel.stop.signal.aborted) return false;
    const again = make("button", "Try again");
    again.onclick = () => (panel.filled = fill(element, panel, path, query, render));
    element.replaceChildren(problem(error.message), again);
    panel.error = error;
  }
  element.ariaBusy = "false";
  return !panel.error;
}

// So that the next `load` asks again. While the server is away, it may give any error.
export function forgetFailures(wasAway) {
  for (const panel of panels.values()) {
    if (panel.error && (wasAway || panel.error instanceof Outage)) panel.key = null;
  }
}
