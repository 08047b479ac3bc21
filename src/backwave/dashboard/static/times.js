// Times in the viewer's zone, or in UTC once the button is pressed. Each has the other as its title.
const times = (() => {
  const KEY = "backwave-utc";
  const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zone = () => (localStorage.getItem(KEY) ? "UTC" : own);
  const formats = {};

  function parts(at, timeZone) {
    const two = "2-digit";
    const fields = { year: "numeric", month: two, day: two, hour: two, minute: two, second: two };
    formats[timeZone] ??= new Intl.DateTimeFormat("en-GB", { ...fields, hourCycle: "h23", timeZone, timeZoneName: "short" });
    return Object.fromEntries(formats[timeZone].formatToParts(at).map(({ type, value }) => [type, value]));
  }

  function full(at, timeZone = zone()) {
    const { year, month, day, hour, minute, second, timeZoneName } = parts(at, timeZone);
    return `${year}-${month}-${day} ${hour}:${minute}:${second} ${timeZoneName}`;
  }

  function localize(root) {
    for (const time of root.querySelectorAll("time[datetime]")) {
      const at = new Date(time.dateTime);
      if (isNaN(at)) continue;
      const [shown, other] = [full(at), full(at, zone() === "UTC" ? own : "UTC")];
      if (time.classList.contains("moment")) time.textContent = shown;
      time.title = time.classList.contains("moment") || shown === other ? other : `${shown}\n${other}`;
    }
  }

  const button = document.getElementById("zone");
  function show() {
    button.textContent = parts(new Date(), zone()).timeZoneName;
    localize(document);
  }
  button.hidden = false;
  button.addEventListener("click", () => {
    if (localStorage.getItem(KEY)) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, "on");
    show();
    document.dispatchEvent(new Event("zonechange"));
  });
  show();

  return { zone, full, localize, clock: (at) => full(at).slice(11, 16) };
})();
