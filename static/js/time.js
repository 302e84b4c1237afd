// Clocks tick, and times turn local, here: a pushed fragment holds only the moment.
(() => {
  let skew = Number(document.documentElement.dataset.now) - Date.now();
  if (Math.abs(skew) < 3000) skew = 0;
  // A browser takes 20 ms to load its time zones, so nothing asks for them before the first frame.
  let knownZone;
  const ownZone = () => (knownZone ??= Intl.DateTimeFormat().resolvedOptions().timeZone);
  const zone = () => document.body.dataset.zone || ownZone(); // A URL may name another.
  document.addEventListener("fleetdeck:connected", () => {
    // biome-ignore lint/suspicious/noDocumentCookie: The Cookie Store API is missing on plain HTTP.
    document.cookie = `fleetdeck_zone=${ownZone()}; path=/; max-age=31536000; samesite=lax`;
  });

  function span(milliseconds, precise) {
    const seconds = Math.max(0, Math.floor(milliseconds / 1000));
    const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
    if (days) return precise ? `${days}d ${hours}h` : `${days}d`;
    if (hours) return precise ? `${hours}h ${minutes}m` : `${hours}h`;
    if (minutes) return precise && minutes < 10 ? `${minutes}m ${seconds % 60}s` : `${minutes}m`;
    return `${seconds}s`;
  }

  let formats;
  function local(at) {
    const clock = { hour: "numeric", minute: "2-digit", timeZoneName: "short" };
    const day = { year: "numeric", month: "short", day: "numeric" };
    formats ??= [{ ...clock, second: "2-digit" }, { ...day, ...clock }, day].map(
      (style) => new Intl.DateTimeFormat(undefined, { ...style, timeZone: zone() }),
    );
    return formats[formats[2].format(at) === formats[2].format(Date.now()) ? 0 : 1].format(at);
  }

  // Each change of a clock costs a frame, so after ten seconds one that counts up moves in steps of five.
  const inSteps = (age) => (age < 10000 ? age : age - (age % 5000));
  const wordings = {
    since: (at, now) => span(inSteps(now - at), now - at >= 600000),
    ago: (at, now) => (now - at < 60000 ? "just now" : `${span(now - at)} ago`),
    until: (at, now) => (at > now ? `in ${span(at - now + 999, true)}` : "now"),
    local,
  };
  const inSight = new Set(); // Only the clocks in sight tick, since a tree can have thousands.
  const sight = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) {
        inSight.add(target);
        target.tick();
      } else inSight.delete(target);
    }
  });

  class Moment extends HTMLElement {
    static observedAttributes = ["at", "as"];

    connectedCallback() {
      sight.observe(this);
      if (knownZone || this.getAttribute("as") !== "local") this.tick();
      else requestAnimationFrame(() => setTimeout(() => this.tick()));
    }

    disconnectedCallback() {
      inSight.delete(this);
      sight.unobserve(this);
    }

    attributeChangedCallback() {
      if (this.firstChild) this.tick();
    }

    tick() {
      const text = wordings[this.getAttribute("as")](Number(this.getAttribute("at")), Date.now() + skew);
      if (!this.firstChild) this.append(text);
      else if (this.firstChild.data !== text) this.firstChild.data = text;
    }
  }
  customElements.define("fd-time", Moment);

  setInterval(() => {
    if (document.hidden) return;
    for (const moment of inSight) if (moment.getAttribute("as") !== "local") moment.tick();
  }, 1000);

  window.fleetdeck = {
    zone,
    local,
    setServerTime(now) {
      if (Math.abs(now - Date.now() - skew) > 3000) skew = now - Date.now();
    },
  };
})();
