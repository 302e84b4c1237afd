// Applies a push without disturbing the person: what is under the pointer stays there, what they are
// using is not taken away, and what has just moved cannot be clicked for a moment.
(() => {
  const SETTLE_MS = 400;
  const PARTING_MS = 5000;
  const SWEEP_MS = 500;
  const FEW_UPDATES = 10;
  const MOVABLE = "main [data-region] > *, .composer, .controls"; // These hold something to click.
  const leaving = new Map(); // This maps an item to the earliest time that it may be removed.
  let pointed = null;

  document.addEventListener("pointerover", (event) => {
    pointed = event.pointerType === "mouse" ? event.target.closest(MOVABLE) : null;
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
    item.matches(".row, .card, .model") &&
    (item === pointed ||
      hasDraft(item) ||
      hasSelection(item) ||
      (item.matches(".card:focus-within") && !item.querySelector("[data-local-sent]")) ||
      (item.matches(".row") && (item.matches(":focus-within") || item.querySelector(":checked"))));

  function pad(pane, pixels) {
    pane.style.setProperty("--scroll-padding", `${pixels}px`);
    pane.toggleAttribute("data-local-padded", pixels > 0);
  }

  const scrollsItself = (pane) => getComputedStyle(pane).overflowY !== "visible";

  function keepInPlace(item, top) {
    const pane = item.closest(".pane");
    const shift = () => item.getBoundingClientRect().top - top;
    if (!item.isConnected || Math.abs(shift()) < 1) return;
    if (!pane || !scrollsItself(pane)) return scrollBy(0, shift());
    pad(pane, Math.max(parseFloat(pane.style.getPropertyValue("--scroll-padding") || 0) - shift(), 0));
    pane.scrollBy(0, shift());
  }

  function settle(item) {
    item.toggleAttribute("data-local-moved", true);
    clearTimeout(item.settling);
    item.settling = setTimeout(() => item.removeAttribute("data-local-moved"), SETTLE_MS);
  }

  // A click has led to this page, and one more that was meant for the last would land on a like button here.
  for (const item of document.querySelectorAll("[data-settles]")) settle(item);

  let lists; // The lists are cached, since finding them walks every row.
  document.addEventListener("fleetdeck:changed", () => (lists = null));

  function onScreen() {
    const tops = new Map();
    lists ??= document.querySelectorAll("main div[data-region]:not(.transcript > *), .composer, .controls");
    for (const list of lists) {
      for (const item of list.dataset.region ? visibleChildren(list) : [list]) {
        const { top, bottom } = item.getBoundingClientRect();
        if (bottom > Math.max(top, 0) && top < innerHeight) tops.set(item, top);
      }
    }
    return tops;
  }

  // A list can be thousands long, so the part of it that is on screen is found by halving.
  function visibleChildren({ children }) {
    let [low, high] = [0, children.length];
    while (high - low > 60) {
      const middle = (low + high) >> 1;
      if (children[middle].getBoundingClientRect().bottom > 0) high = middle;
      else low = middle;
    }
    return Array.prototype.slice.call(children, low, high + 60);
  }

  // Runs a change and keeps what the person is looking at in place. On a phone, a change shifts every pane below it.
  async function withoutJumps(change, region) {
    if (document.hidden || region?.matches(".transcript > *, [hidden], header *")) return change();
    const before = onScreen();
    // With no pointer, someone who has scrolled down is looking at what is at the top of the screen.
    const anchor = before.has(pointed)
      ? pointed
      : scrollY > 0 && [...before.keys()].find((item) => before.get(item) >= 0);
    await change();
    if (anchor) keepInPlace(anchor, before.get(anchor));
    const after = onScreen();
    const moved = [...after.keys()].filter(
      (item) => before.has(item) && Math.abs(before.get(item) - after.get(item)) > 1,
    );
    // A new item has taken another's place only if some item has gone or moved.
    const displaced = moved.length || [...before.keys()].some((item) => !after.has(item));
    for (const item of after.keys()) if (moved.includes(item) || (displaced && !before.has(item))) settle(item);
  }

  function remove(item) {
    leaving.delete(item);
    if (item.matches(":focus-within")) {
      const about = item.dataset.about && document.getElementById(`row-${item.dataset.about}`);
      (about || (item.nextElementSibling ?? item.previousElementSibling))?.focus({ preventScroll: true });
    }
    item.remove();
  }

  function leave(item, delay = 0) {
    if (!delay && !inUse(item) && !leaving.has(item)) return remove(item);
    if (!leaving.has(item)) leaving.set(item, Date.now() + delay);
    item.toggleAttribute("data-local-gone", true);
    item.removeAttribute("data-ask");
    if (!sweeping) sweeping = setTimeout(sweep, SWEEP_MS);
  }

  let sweeping;
  function sweep() {
    for (const [item, due] of leaving) {
      if (!item.isConnected) leaving.delete(item);
      else if (Date.now() > due && !inUse(item)) withoutJumps(() => remove(item));
    }
    sweeping = leaving.size && setTimeout(sweep, SWEEP_MS);
  }

  function parse(html) {
    const template = document.createElement("template");
    template.innerHTML = html;
    return [...template.content.children];
  }

  // Morphing keeps what a person is using, but takes too long for hundreds of rows out of sight.
  function overwriteUnseen(region, pairs) {
    if (pairs.length < FEW_UPDATES) return pairs;
    const near = new Set(visibleChildren(region));
    const unseen = new Set(pairs.filter(([item]) => item.matches(".row") && !near.has(item) && !inUse(item)));
    const fresh = parse([...unseen].map(([, html]) => html).join(""));
    [...unseen].forEach(([item], index) => {
      for (const { name, value } of fresh[index].attributes)
        if (item.getAttribute(name) !== value) item.setAttribute(name, value);
      // Only the cells that differ are replaced, since adding a control to a form of thousands is slow.
      [...fresh[index].children].forEach((cell, column) => {
        if (!cell.isEqualNode(item.children[column])) item.children[column].replaceWith(cell);
      });
    });
    return pairs.filter((pair) => !unseen.has(pair));
  }

  function morph(pairs) {
    // A permission's form follows the pushes until it closes. Then it stays as the person last saw it.
    for (const [item, html] of pairs)
      item.querySelector(":scope > [data-follows]")?.toggleAttribute("hx-morph-skip", isParting(html));
    const text = pairs.map(
      ([item, html]) => `<hx-partial hx-target="#${item.id}" hx-swap="outerMorph">${html}</hx-partial>`,
    );
    return (
      text.length &&
      htmx.swap({ text: text.join(""), target: document.body, swap: "none", sourceElement: document.body })
    );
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
      else if (changed[id] && !isParting(changed[id])) htmx.process(region.insertBefore(parse(changed[id])[0], next));
      if (item && !item.hasAttribute("data-parting") && leaving.delete(item)) item.removeAttribute("data-local-gone");
    }
  }

  fleetdeck.apply = async (region, { order, changed }) => {
    if (!order && !Object.keys(changed).length) return;
    const updates = [...region.children].filter((item) => item.id in changed).map((item) => [item, changed[item.id]]);
    const offers = updates.map(([item]) => offersOf(item));
    const change = async () => {
      if (order) arrange(region, order, changed);
      await morph(overwriteUnseen(region, updates));
    };
    // Rows keep their height, so a change to rows alone moves nothing, and needs no measuring.
    await (order || updates.some(([item]) => !item.matches(".row, .project, .summary"))
      ? withoutJumps(change, region)
      : change());
    updates.forEach(([item], index) => {
      if (item.hasAttribute("data-parting")) leave(item, PARTING_MS);
      else if (leaving.delete(item)) item.removeAttribute("data-local-gone");
      if (offersOf(item) !== offers[index]) settle(item);
    });
  };
})();
