// Sends each change once and in place, keeps a typed filter across tabs, and gives "/" to the search.
(() => {
  const CLICK = "backwave-click";
  const main = document.querySelector("main");
  const normal = (address) => {
    const url = new URL(address, location);
    url.searchParams.sort();
    return url.pathname.replace(/\/$/, "") + url.search;
  };

  // Returns whether the page is being left.
  async function send(form, pressed) {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(form.action, { method: "POST", body });
    const { page, trouble } = await refresh.read(response);
    const said = (selector) => page.querySelector(selector)?.textContent.trim() ?? "";
    if (response.redirected && (!page || normal(response.url) !== normal(main.dataset.address))) {
      if (page) notices.sayOnNextPage(said("#notice"));
      location.assign(response.url);
      return true;
    }
    form.removeAttribute("aria-busy");
    if (!page) {
      notices.refuse(trouble);
    } else if (page.querySelector("#problem")) {
      if (said("#notice")) notices.say(said("#notice"));
      else notices.refuse(`${said("#problem h1")}. ${said("#problem p")}`);
      await refresh.ask(pressed);
    } else {
      form.removeAttribute("data-keep");
      refresh.apply(page, pressed);
      if (response.ok) notices.say(said("#notice"));
      else notices.refuse(form.isConnected && form.querySelector(".error") ? "" : said("#refusal"));
      form.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
    }
  }

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    event.preventDefault();
    const pressed = event.submitter ?? form;
    if (form.closest(".gone, [aria-busy]") || form.querySelector("[aria-disabled]")) return;
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    form.setAttribute("aria-busy", "true");
    refresh.cancel();
    try {
      if (await send(form, pressed)) return;
    } catch {
      notices.refuse("No answer came, so this may have been done. The Actions page says whether it was.");
    }
    form.removeAttribute("aria-busy");
    steady.hold(form);
    refresh.plan();
  });

  addEventListener("pageshow", () => {
    for (const form of document.querySelectorAll("[aria-busy]")) form.removeAttribute("aria-busy");
  });

  // The second half of a double click may land on the page that the first half led to.
  const [lastX, lastY, lastAt] = JSON.parse(sessionStorage.getItem(CLICK) ?? "[0, 0, 0]");
  if (Date.now() - lastAt < 3 * steady.HOLD) {
    const form = document.elementFromPoint(lastX, lastY)?.closest("button")?.form;
    if (form?.method === "post") steady.hold(form);
  }

  document.addEventListener("click", (event) => {
    if (event.detail) sessionStorage.setItem(CLICK, JSON.stringify([event.clientX, event.clientY, Date.now()]));
    const link = event.target.closest("a[data-keeps-filter]");
    const typed = link && document.querySelectorAll("#filter[data-keep] .field input");
    if (!typed?.length) return;
    const url = new URL(link.href);
    for (const { name, value } of typed) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    link.href = url;
  });

  document.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
    event.preventDefault();
    document.getElementById("find").focus();
  });
})();
