// A control's key is its data-key. The row or card that has the focus is asked first, and then the page.
(() => {
  const ITEM = ".row[id], .card, .entry";
  const usable = (element) => element.checkVisibility() && !element.closest("[data-local-moved]");
  let prefix = "";

  function step(selector, direction) {
    const items = [...document.querySelectorAll(selector)];
    const at = items.findIndex((item) => item.matches(":focus-within"));
    const from = at >= 0 ? at : items.findIndex((item) => item.hasAttribute("aria-current"));
    items.at(from < 0 ? Math.min(direction, 0) : (from + direction) % items.length)?.focus();
  }

  function focusCard(card) {
    card?.scrollIntoView({ block: "nearest" });
    card?.focus();
    return card;
  }

  function press(key) {
    const item = document.activeElement.closest(ITEM);
    const wanted = `[data-key="${CSS.escape(key)}"]`;
    if (item?.matches(".card") && /^[1-9]$/.test(key)) {
      const set = document.activeElement.closest("fieldset") ?? item;
      const option = set.querySelectorAll(".option input:enabled")[key - 1];
      option?.click();
      option?.focus();
      return option;
    }
    // With the focus on one session's row, the page's own Stop must not answer for it.
    const ofPage = [...document.querySelectorAll(wanted)].filter((one) => !one.closest(ITEM) && !(item?.matches(".row") && one.closest(".inspector")));
    const control = [...(item?.querySelectorAll(wanted) ?? []), ...ofPage].find(usable);
    if (control?.matches("textarea, [type=search]")) control.focus();
    else control?.click();
    return control;
  }

  function typed(event) {
    const field = event.target;
    if (event.key === "Escape" && !field.closest("dialog")) (field.closest(ITEM) ?? document.body).focus(), field.blur();
    if (event.key !== "Enter" || event.isComposing) return;
    // In a reason, Enter would press the form's first button, which may be Stop or Allow.
    if (field.hasAttribute("data-no-enter")) return event.preventDefault();
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      [...(field.form?.querySelectorAll(".primary:not([data-no-shortcut])") ?? [])].find(usable)?.click();
    }
  }

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isTyping = target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
    if (isTyping || (key === "Enter" && (event.ctrlKey || event.metaKey))) return typed(event);
    if (key === "Enter" && target.name === "selected") return event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (key === "Shift" || (key === "Enter" && !target.matches(ITEM))) return;
    const chord = prefix + key;
    prefix = chord === "g" ? "g" : "";
    if (chord === "j" || chord === "k") step(".row[id], .entry", chord === "j" ? 1 : -1);
    else if (chord === "a") step("[data-ask]", 1);
    else if (chord === "?") document.getElementById("keys").showModal();
    else if (event.repeat || !press(chord)) return;
    event.preventDefault();
  });

  // A row's Answer goes to its card, if that is on this page.
  document.addEventListener("click", (event) => {
    const row = event.target.closest("[data-answer]")?.closest("[data-session]");
    if (row && focusCard(document.querySelector(`[data-ask][data-asker="${row.dataset.session}"]`))) event.preventDefault();
  });

  document.querySelector(".row[aria-current]")?.closest(".pane").scrollTo(0, document.querySelector(".row[aria-current]").offsetTop - innerHeight / 2);
  if (location.hash === "#answer") focusCard(document.querySelector("[data-ask]"));
  if (location.hash === "#message") document.getElementById("message")?.focus();
})();
