// What an action did. It floats over the page, so it moves nothing, and it goes before it is outdated.
const notices = (() => {
  const KEY = "backwave-notice";
  const done = document.getElementById("notice");
  const refused = document.getElementById("refusal");
  let timer;

  function show(element, text) {
    done.textContent = refused.textContent = "";
    element.textContent = text;
    clearTimeout(timer);
    timer = setTimeout(() => (element.textContent = ""), (element === done ? 4000 : 9000) + 25 * text.length);
  }

  const carried = sessionStorage.getItem(KEY) ?? done.textContent;
  sessionStorage.removeItem(KEY);
  if (carried) show(done, carried);
  else if (refused.textContent) show(refused, refused.textContent);

  return {
    say: (text) => show(done, text),
    refuse: (text) => show(refused, text),
    sayOnNextPage: (text) => sessionStorage.setItem(KEY, text),
    isQuiet: () => !done.textContent && !refused.textContent,
  };
})();
