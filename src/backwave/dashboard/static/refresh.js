// Keeps a page up to date: every few seconds if it is live, and soon if a reading is under way.
const refresh = (() => {
  const PERIOD = 3000;
  const SOON = 400;
  const main = document.querySelector("main");
  const button = document.getElementById("live");
  const outage = document.getElementById("outage");
  let stopped = false;
  let asking = null;
  let answeredAt = new Date();
  let timer;

  main.addEventListener("input", (event) => event.target.form?.setAttribute("data-keep", ""));

  function selecting() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(main, true);
  }

  const held = () => stopped || document.hidden || selecting() || main.querySelector("[aria-busy]");

  function show() {
    const state = stopped || selecting() ? "Paused" : outage.hidden ? "Live" : "Offline";
    if (button.dataset.state !== state) button.textContent = button.dataset.state = state;
    button.hidden = !("live" in main.dataset);
  }

  function plan(delay = "pending" in main.dataset ? SOON : PERIOD) {
    clearTimeout(timer);
    show();
    if ("live" in main.dataset || "pending" in main.dataset) timer = setTimeout(() => (held() ? plan(500) : ask()), delay);
  }

  // A login page that a redirect led to is not one of ours.
  async function read(response) {
    const text = await response.text();
    const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
    const page = isPlain ? null : new DOMParser().parseFromString(text, "text/html");
    if (page?.querySelector("main#content[data-address]")) return { page };
    if (isPlain) return { trouble: text.slice(0, 600).trim() };
    return { trouble: response.ok ? "You seem to be signed out." : `The server answered ${response.status}.` };
  }

  function apply(page, pressed) {
    const fresh = page.querySelector("main");
    const known = new Set([...main.querySelectorAll(".callout[id]")].map((each) => each.id));
    const isStandIn = (root) => root.querySelector("[data-stand-in]");
    const part = !pressed && main.dataset.pending;
    if (part || (isStandIn(fresh) && !isStandIn(main))) {
      if (part && fresh.querySelector(part)) steady.morph(main.querySelector(part), fresh.querySelector(part));
      if ("pending" in fresh.dataset) main.dataset.pending = part || "";
      else delete main.dataset.pending;
      return;
    }
    document.title = page.title;
    steady.morph(main, fresh, pressed);
    const news = [...main.querySelectorAll("[data-news]")].find(
      (each) => !known.has(each.closest(".callout").id) && each.getBoundingClientRect().top < 0,
    );
    if (news && notices.isQuiet()) notices.say(`New, further up: ${news.textContent}`);
  }

  function cancel() {
    asking?.abort();
    clearTimeout(timer);
  }

  async function ask(pressed) {
    cancel();
    const mine = (asking = new AbortController());
    const askedAt = performance.now();
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(30000)]);
    const { page, trouble } = await fetch(main.dataset.address, { headers: { "Backwave-Refresh": "true" }, signal })
      .then(read)
      .catch(() => ({ trouble: "The dashboard's server is not answering." }));
    if (mine.signal.aborted) return;
    outage.hidden = !trouble || !!main.querySelector("[data-stand-in]#problem");
    if (page) {
      answeredAt = new Date();
      if (pressed || !held()) apply(page, pressed);
    } else {
      const text = `${trouble} This page is from ${times.full(answeredAt).slice(11)}, and keeps trying.`;
      if (outage.textContent !== text) outage.textContent = text;
    }
    if (page && "pending" in main.dataset) return plan();
    // A slow page asks less often.
    plan(Math.max(PERIOD, page ? Math.min(10 * (performance.now() - askedAt), 30000) : 0));
  }

  button.addEventListener("click", () => {
    stopped = !stopped;
    show();
  });
  document.addEventListener("selectionchange", show);
  plan();

  return { read, apply, ask, cancel, plan };
})();
