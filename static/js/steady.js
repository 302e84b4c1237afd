// Applies a push without disturbing the person: what is under the pointer stays there, what they are
// using is not taken away, and what has just moved cannot be clicked for a moment.
(() => {
  const SETTLE_MS = 400;
  const PARTING_MS = 5000;
  const ITEM = "[data-region] > *";
  const leaving = new Map(); // item → the earliest time that it may go
  let pointed = null;

  document.addEventListener("pointerover", (event) => {
    pointed = event.pointerType === "mouse" ? event.target.closest(ITEM) : null;
    if (!pointed) for (const pane of document.querySelectorAll("[data-local-padded]")) pad(pane, 0);
  });
  document.documentElement.addEventListener("pointerleave", () => (pointed = null));

  const hasDraft = (item) =>
    !item.querySelector("[data-local-sent]") &&
    [...item.querySelectorAll("textarea, input:not([type=hidden], [type=radio], [type=checkbox])")].some(
      (field) => field.value.trim() && field.value !== field.defaultValue,
    );
  const hasSelection = (item) => !getSelection().isCollapsed && getSelection().containsNode(item, true);
  const inUse = (item) =>
    item.matches(".row, .card") &&
    (item === pointed ||
      hasDraft(item) ||
      hasSelection(item) ||
      (item.matches(".row") && (item.matches(":focus-within") || item.querySelector(":checked"))));

  function pad(pane, pixels) {
    pane.style.setProperty("--steady", `${pixels}px`);
    pane.toggleAttribute("data-local-padded", pixels > 0);
  }

  function keepInPlace(item, top) {
    const pane = item.closest(".pane");
    const shift = () => item.getBoundingClientRect().top - top;
    if (!pane || !item.isConnected || Math.abs(shift()) < 1) return;
    pad(pane, Math.max(parseFloat(pane.style.getPropertyValue("--steady") || 0) - Math.min(shift(), 1e6), 0));
    (getComputedStyle(pane).overflowY === "visible" ? window : pane).scrollBy(0, shift());
  }

  function settle(item) {
    item.toggleAttribute("data-local-moved", true);
    clearTimeout(item.settling);
    item.settling = setTimeout(() => item.removeAttribute("data-local-moved"), SETTLE_MS);
  }

  function onScreen(pane) {
    const tops = new Map();
    for (const item of pane.querySelectorAll(ITEM)) {
      const { top, bottom } = item.getBoundingClientRect();
      if (bottom > 0 && top < innerHeight) tops.set(item, top);
    }
    return tops;
  }

  // Runs a change that may shift the things in a region's pane.
  async function steadily(region, change) {
    const pane = region.closest(".pane");
    if (!pane || document.hidden || region.matches(".now-box, [data-grows]")) return change();
    const before = onScreen(pane);
    const anchor = before.has(pointed) ? pointed : null;
    await change();
    if (anchor) keepInPlace(anchor, before.get(anchor));
    const occupied = Math.max(...before.values());
    for (const [item, top] of onScreen(pane)) {
      const moved = before.has(item) ? Math.abs(before.get(item) - top) > 1 : top <= occupied || region.isVacated;
      if (moved) settle(item);
    }
    region.isVacated = false;
  }

  function remove(item) {
    leaving.delete(item);
    if (item.parentElement) item.parentElement.isVacated = true;
    if (item.matches(":focus-within")) (item.nextElementSibling ?? item.previousElementSibling)?.focus({ preventScroll: true });
    item.remove();
  }

  function leave(item, delay = 0) {
    if (!delay && !inUse(item) && !leaving.has(item)) return remove(item);
    if (!leaving.has(item)) leaving.set(item, Date.now() + delay);
    item.toggleAttribute("data-local-gone", true);
    item.removeAttribute("data-ask");
  }

  setInterval(() => {
    for (const [item, due] of leaving) {
      if (!item.isConnected) leaving.delete(item);
      else if (Date.now() > due && !inUse(item)) steadily(item.parentElement, () => remove(item));
    }
  }, 500);

  function morph(pairs) {
    const text = pairs.map(([item, html]) => `<hx-partial hx-target="#${item.id}" hx-swap="outerMorph">${html}</hx-partial>`);
    return text.length && htmx.swap({ text: text.join(""), target: document.body, swap: "none", sourceElement: document.body });
  }

  const isParting = (html) => html.slice(0, html.indexOf(">")).includes(" data-parting");
  const offersOf = (item) => item.querySelector("[data-offers]")?.dataset.offers;

  function arrange(region, order, changed) {
    const present = new Map([...region.children].map((item) => [item.id, item]));
    const wanted = new Set(order);
    for (const [id, item] of present) if (!wanted.has(id)) leave(item);
    let next = region.firstElementChild;
    for (const id of order) {
      while (next && !wanted.has(next.id)) next = next.nextElementSibling;
      const item = present.get(id);
      if (item === next) next = next.nextElementSibling;
      else if (item) region.moveBefore ? region.moveBefore(item, next) : region.insertBefore(item, next);
      else if (changed[id] && !isParting(changed[id])) {
        const template = document.createElement("template");
        template.innerHTML = changed[id];
        htmx.process(region.insertBefore(template.content.firstElementChild, next));
      }
      if (item && !item.hasAttribute("data-parting") && leaving.delete(item)) item.removeAttribute("data-local-gone");
    }
  }

  fleetdeck.apply = async (region, { order, changed }) => {
    const updates = [...region.children].filter((item) => item.id in changed).map((item) => [item, changed[item.id]]);
    const offers = updates.map(([item]) => offersOf(item));
    const change = async () => {
      if (order) arrange(region, order, changed);
      await morph(updates);
    };
    // Rows keep their height, so a change to rows alone moves nothing, and needs no measuring.
    await (order || updates.some(([item]) => !item.matches(".row, .summary")) ? steadily(region, change) : change());
    updates.forEach(([item], index) => {
      if (item.hasAttribute("data-parting")) leave(item, PARTING_MS);
      else if (leaving.delete(item)) item.removeAttribute("data-local-gone");
      if (offersOf(item) !== offers[index]) settle(item);
    });
  };
})();
