// Changes the page in place, so that what is under the pointer stays exactly where it is.
// The page scrolls or gains room to make up for what changed above it, its table keeps the widths of
// its columns, and if it is no longer on the page, it stays there greyed until the pointer has left.
const steady = (() => {
  const CONTROLS = "a, button, input, summary, label";
  const HOLD = 1000;
  const RESTING = 10000;
  const root = document.documentElement;
  const main = document.querySelector("main");
  let pointer = null;
  let pinned = null;
  let scrolled = { by: 0, to: 0 };

  for (const name of ["pointermove", "pointerdown"]) {
    addEventListener(name, ({ clientX: x, clientY: y }) => (pointer = { x, y, at: performance.now() }), true);
  }
  root.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && (pointer = null));

  const under = () => (pointer ? document.elementFromPoint(pointer.x, pointer.y) : [...main.querySelectorAll(":hover")].pop());
  const isResting = () => !pointer || performance.now() - pointer.at > RESTING;

  // A pointer that was left on nothing in particular must not scroll new notices out of sight.
  function aimedAt() {
    const element = under();
    if (!main.contains(element) || element === main) return null;
    return element.closest(CONTROLS) ?? (isResting() ? null : element);
  }

  function freezeColumns(table) {
    for (const other of main.querySelectorAll("table[style], th[style]")) {
      if (!table?.contains(other)) other.removeAttribute("style");
    }
    if (!table?.tHead?.offsetWidth || table.style.tableLayout) return;
    const heads = [...table.tHead.rows[0].cells];
    const widths = heads.map((head) => head.getBoundingClientRect().width);
    heads.forEach((head, n) => (head.style.width = `${widths[n]}px`));
    table.style.tableLayout = "fixed";
  }
  addEventListener("resize", () => freezeColumns(null));

  function putBack(element, top) {
    const from = scrollY;
    const offset = () => element.getBoundingClientRect().top - top;
    if (Math.abs(offset()) <= 0.1) return; // Scrolling, even by nothing, would end the viewer's own.
    main.style.marginTop = root.style.minHeight = "";
    const wanted = scrollY + offset();
    if (wanted > root.scrollHeight - root.clientHeight) root.style.minHeight = `${wanted + root.clientHeight}px`;
    scrollTo(scrollX, Math.max(0, Math.ceil(wanted)));
    if (Math.abs(offset()) > 0.1) main.style.marginTop = `${-offset()}px`;
    scrolled = { by: (from === scrolled.to ? scrolled.by : 0) + scrollY - from, to: scrollY };
  }

  function relax() {
    if (scrollY === scrolled.to && scrolled.by > 0) scrollBy(0, -scrolled.by);
    main.style.marginTop = root.style.minHeight = "";
    scrolled = { by: 0, to: 0 };
  }

  // For a second, the form takes no press: that would be the rest of a double click.
  function hold(form) {
    const buttons = form.querySelectorAll("button");
    const release = () => buttons.forEach((button) => button.removeAttribute("aria-disabled"));
    buttons.forEach((button) => button.setAttribute("aria-disabled", "true"));
    clearTimeout(form.heldTimer);
    form.heldTimer = setTimeout(release, HOLD);
    form.addEventListener("input", release, { once: true });
  }

  const callbacks = {
    beforeNodeMorphed: (old) => !old.hasAttribute?.("data-keep"),
    beforeAttributeUpdated: (name) => !["open", "style", "aria-disabled"].includes(name),
    beforeNodeRemoved(old) {
      if (!old.contains(pinned)) return true;
      old.classList.add("gone");
      return false;
    },
  };

  // `pressed` is the button that caused the change, if any did.
  function morph(old, fresh, pressed) {
    const forms = () => [under()?.closest("button"), document.activeElement].map((each) => each?.form);
    const before = forms().map((form) => [form, form?.action]);
    const anchor = aimedAt() ?? pressed;
    const tops = [];
    for (let each = anchor; each && each !== main; each = each.parentElement) {
      if (each === anchor || each.id) tops.push([each, each.getBoundingClientRect().top]);
    }
    pinned = anchor?.closest(`${CONTROLS}, tr`);
    freezeColumns(anchor?.closest("table"));

    times.localize(fresh);
    Idiomorph.morph(old, fresh, { callbacks });
    document.dispatchEvent(new Event("pagechange"));

    const kept = tops.find(([element]) => element.offsetParent !== null && element.isConnected);
    if (kept) putBack(...kept);
    else if (isResting()) relax();
    forms().forEach((form, n) => {
      const isOther = form !== before[n][0] || form?.action !== before[n][1];
      if (form?.method === "post" && isOther) hold(form);
    });
  }

  return { morph, hold, HOLD };
})();
