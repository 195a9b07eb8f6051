// What is shown is decided by the address after the #, so that any view can be linked to.

const DEFAULTS = { epoch: "0", step: "0", rank: "0", world_size: "1" };

const stated = (entries) => [...entries].filter(([, value]) => value !== "");

export const hashOf = (wanted) => `#${new URLSearchParams(stated(Object.entries(wanted)))}`;

export function place() {
  const given = stated(new URLSearchParams(location.hash.slice(1)));
  return { ...DEFAULTS, ...Object.fromEntries(given) };
}

export function go(changes) {
  const { position, first, ...batch } = place();
  const hash = hashOf({ ...batch, ...changes });
  if (hash !== location.hash) history.pushState(null, "", hash);
  // At once, or the boxes would be set anew while the user is typing in the next.
  dispatchEvent(new Event("hashchange"));
}
