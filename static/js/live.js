// Keeps every [data-region] on the page up to date over one socket, and says so truthfully when it cannot.
(() => {
  const SILENCE_MS = 25000; // The server sends something at least every 10 s.
  const ACCESS_CHANGED = 4401;
  const UNDER_WAY = ".glyph:is(.running, .waiting, .asking, .blocked, .retrying, .paused, .queued)";
  const root = document.documentElement;
  const loadedTitle = document.title;
  const icon = document.querySelector("link[rel=icon]");
  const plainIcon = icon.href;
  const subscribed = new Set(); // These are all the addresses that this page has ever asked for.
  let socket,
    retry,
    badged,
    shown = new Map(),
    heard = Date.now(),
    failures = 0,
    applying = Promise.resolve();

  function send(message) {
    const open = socket?.readyState === WebSocket.OPEN;
    if (open) socket.send(JSON.stringify(message));
    return open;
  }

  // A page's first load does not know the browser's time zone.
  const addressOf = (region) =>
    region.dataset.region.replace(/\bzone=[^&]*/, `zone=${encodeURIComponent(fleetdeck.zone())}`);

  function subscribe(again) {
    const now = new Map([...document.querySelectorAll("[data-region]")].map((region) => [addressOf(region), region]));
    // An element that was just swapped in may be behind what the socket has sent, so it is asked for anew.
    const kept = [...now.keys()].filter((address) => shown.get(address) === now.get(address));
    if (again === true || kept.length !== now.size || kept.length !== shown.size) {
      if (again !== true) send({ show: kept });
      // A ticket stands for the region as the page brought it. After a first subscription, a push may have changed it.
      const fresh = [...now].filter(([address]) => !subscribed.has(address));
      const served = Object.fromEntries(fresh.map(([address, region]) => [address, region.dataset.served]));
      if (send({ show: [...now.keys()], served })) for (const [address] of fresh) subscribed.add(address);
    }
    shown = now;
  }

  function showCount() {
    const count = Number(document.getElementById("needs-count").dataset.count);
    if (count !== badged) navigator.setAppBadge?.(count).catch(() => {}); // It may be refused until it is installed.
    badged = count;
    const title = document.querySelector("[data-title]")?.dataset.title ?? loadedTitle;
    const wanted = count ? `(${count}) ${title}` : title;
    if (document.title === wanted) return;
    document.title = wanted;
    const badge = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><rect width="32" height="32" rx="7" fill="#d9730d"/><text x="16" y="24" font-family="sans-serif" font-size="22" font-weight="700" fill="#fff" text-anchor="middle">${Math.min(count, 99)}</text></svg>`;
    icon.href = count ? `data:image/svg+xml,${encodeURIComponent(badge)}` : plainIcon;
  }

  async function receive(from, message) {
    if (message.now) fleetdeck.setServerTime(message.now);
    for (const push of message.pushes ?? []) {
      const region = shown.get(push.region);
      if (!region?.isConnected) continue;
      await fleetdeck.apply(region, push);
      region.dispatchEvent(new CustomEvent("fleetdeck:pushed", { bubbles: true }));
    }
    showCount();
    if (message.n && from === socket) send({ got: message.n });
  }

  function connect() {
    clearTimeout(retry);
    heard = Date.now();
    const opened = new WebSocket(`${location.origin.replace("http", "ws")}/ws`);
    socket = opened;
    opened.onopen = () => subscribe(true);
    opened.onmessage = (event) => {
      heard = Date.now();
      failures = 0;
      if (root.dataset.link !== "up") {
        root.dataset.link = "up";
        document.dispatchEvent(new CustomEvent("fleetdeck:connected"));
      }
      applying = applying.then(() => receive(opened, JSON.parse(event.data))).catch(reportError);
    };
    opened.onclose = ({ code }) => (code === ACCESS_CHANGED ? fleetdeck.reload() : lose());
  }

  function lose() {
    if (!socket) return;
    socket.onclose = socket.onmessage = null;
    socket.close();
    socket = null;
    if (root.dataset.link !== "down") document.getElementById("link-lost").textContent = fleetdeck.local(heard);
    root.dataset.link = "down";
    applying = applying.then(doubt);
    // A refused handshake looks the same as a dead server, but a page says which it is.
    if (failures === 2)
      fetch("/inbox", { method: "HEAD" }).then(
        (reply) => reply.status === 401 && signedOut(),
        () => {},
      );
    retry = setTimeout(connect, Math.min(250 * 2 ** failures++, 3000) * (0.8 + Math.random() * 0.4));
  }

  // An element with data-current says something that is true only now. Its value is what to say when that is unknown.
  fleetdeck.doubtClaims = (within) => {
    for (const claim of within.querySelectorAll("[data-current]")) claim.replaceChildren(claim.dataset.current || "?");
  };

  // What was under way may have ended by now. Each region comes whole on reconnecting, which undoes this.
  function doubt() {
    for (const glyph of document.querySelectorAll(UNDER_WAY)) {
      Object.assign(glyph, { className: "glyph unknown", title: "unknown", ariaLabel: "unknown" });
      const item = glyph.closest(".row, .heading");
      if (item?.dataset.state) item.dataset.state = "unknown";
      item?.querySelector(".now").replaceChildren("Unknown while this page is cut off");
    }
    fleetdeck.doubtClaims(document);
    for (const region of shown.values()) delete region.dataset.served;
  }

  function signedOut() {
    document.getElementById("link-advice").textContent =
      "You are signed out. Open a new sign-in link: `fleetdeck link` prints one.";
  }

  setInterval(() => socket && Date.now() - heard > SILENCE_MS && lose(), 2000);
  addEventListener("offline", lose);
  addEventListener("online", () => socket || connect());
  document.addEventListener("fleetdeck:changed", subscribe);
  connect();
})();
