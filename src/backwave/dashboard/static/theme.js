// Light or dark: the system's choice until the button overrides it. Runs before the first paint.
(() => {
  const KEY = "backwave-theme";
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const usual = () => (system.matches ? "dark" : "light");

  function apply() {
    root.dataset.theme = localStorage.getItem(KEY) ?? usual();
    document.dispatchEvent(new Event("themechange"));
  }

  apply();
  system.addEventListener("change", apply);
  document.addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    button.hidden = false;
    button.addEventListener("click", () => {
      const other = root.dataset.theme === "dark" ? "light" : "dark";
      if (other === usual()) localStorage.removeItem(KEY);
      else localStorage.setItem(KEY, other);
      apply();
    });
  });
})();
