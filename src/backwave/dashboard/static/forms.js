// Asks before a sweeping change, sends each change once, and gives "/" to the search field.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const declined = () => form.dataset.confirm && !confirm(form.dataset.confirm);
  if (form.hasAttribute("aria-busy") || declined()) event.preventDefault();
  else form.setAttribute("aria-busy", "true");
});

addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("[aria-busy]")) form.removeAttribute("aria-busy");
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  document.getElementById("find").focus();
});
