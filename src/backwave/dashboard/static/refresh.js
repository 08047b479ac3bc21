// Refreshes a live page in place. Morphing keeps the elements, and so the focus and the scrolling.
(() => {
  const PERIOD = 3000;
  const main = document.querySelector("main[hx-get]");
  if (!main) return;
  const button = document.getElementById("live");
  const outage = document.getElementById("outage");
  let stopped = false;
  let asking = false;
  let askedAt = 0;
  let answeredAt = new Date();
  let timer;

  const { callbacks } = Idiomorph.defaults;
  callbacks.beforeNodeMorphed = (old) => !old.hasAttribute?.("data-keep");
  callbacks.beforeAttributeUpdated = (name) => name !== "open";
  main.addEventListener("input", (event) => event.target.form?.setAttribute("data-keep", ""));

  function selecting() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(main, true);
  }

  const held = () => stopped || document.hidden || selecting() || main.querySelector("[aria-busy]");

  function show() {
    const state = stopped || selecting() ? "Paused" : outage.hidden ? "Live" : "Offline";
    if (button.dataset.state !== state) button.textContent = button.dataset.state = state;
  }

  function refreshIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(() => (held() || asking ? refreshIn(500) : htmx.trigger(main, "refresh")), delay);
  }

  function explain(xhr) {
    if (!xhr.status) return "The dashboard's server is not answering.";
    const plain = xhr.getResponseHeader("Content-Type")?.startsWith("text/plain");
    if (plain) return xhr.responseText.slice(0, 600);
    return xhr.status === 200 ? "You seem to be signed out." : `The server answered ${xhr.status}.`;
  }

  // A login page that a redirect led to is no refresh.
  const usable = (xhr) => xhr.status === 200 && xhr.responseText.includes('<main id="content"');

  main.addEventListener("htmx:beforeRequest", () => {
    asking = true;
    askedAt = performance.now();
  });
  main.addEventListener("htmx:beforeSwap", ({ detail }) => {
    const recovered = usable(detail.xhr) && main.querySelector("[data-recovers]");
    if (recovered) location.reload();
    detail.shouldSwap = usable(detail.xhr) && !recovered && !held();
  });
  main.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    asking = false;
    outage.hidden = usable(xhr) || !!main.querySelector("[data-recovers]");
    if (outage.hidden) {
      answeredAt = new Date();
    } else {
      const since = answeredAt.toISOString().slice(11, 19);
      const text = `${explain(xhr).trim()} This page is from ${since} UTC, and keeps trying.`;
      if (outage.textContent !== text) outage.textContent = text;
    }
    show();
    // A slow page asks less often.
    const rest = usable(xhr) ? Math.min(10 * (performance.now() - askedAt), 30000) : 0;
    if (main.hasAttribute("hx-get")) refreshIn(Math.max(PERIOD, rest));
    else button.hidden = true;
  });

  button.hidden = false;
  button.addEventListener("click", () => {
    stopped = !stopped;
    show();
  });
  document.addEventListener("selectionchange", show);
  show();
  refreshIn(PERIOD);
})();
