// Draws the series that the server puts on #activity, again after each refresh.
(() => {
  const activity = () => document.getElementById("activity");
  const plots = new Map();
  const HEIGHT = 132;
  const WHOLE = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
  const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
  const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  const clock = (at) => times.clock(new Date(at * 1000));

  function seconds(value) {
    const [size, unit] = value >= 7200 ? [3600, "h"] : value >= 120 ? [60, "min"] : value >= 1 ? [1, "s"] : [0.001, "ms"];
    return value ? `${+(value / size).toPrecision(3)} ${unit}` : "0";
  }

  function data(lines) {
    const series = JSON.parse(activity().dataset.series);
    return [series.at, ...lines.map(([name]) => series[name])];
  }

  function draw(element) {
    const lines = JSON.parse(element.dataset.lines);
    const timed = lines[0][0] === "wait";
    const exact = timed ? seconds : (value) => value.toLocaleString("en");
    const axis = { stroke: colour("faint"), font: `11px ${getComputedStyle(element).fontFamily}`, ticks: { show: false } };
    const look = (tone) =>
      timed
        ? { width: 2, fill: colour(`${tone}-wash`), points: { show: true, size: 3, fill: colour(`${tone}-mark`) } }
        : { width: 0, fill: colour(`${tone}-mark`), points: { show: false }, paths: uPlot.paths.bars({ size: [0.7, 24] }) };
    const options = {
      width: element.clientWidth,
      height: HEIGHT,
      padding: [8, 18, 0, 0],
      tzDate: (at) => uPlot.tzDate(new Date(at * 1000), times.zone()),
      cursor: { y: false, drag: { x: false }, sync: { key: "activity" } },
      legend: { markers: { width: 0, fill: (_, n) => colour(`${lines[n - 1][2]}-mark`)() } },
      scales: {
        x: { range: ({ data: [at] }) => [at[0] - (at[1] - at[0]) / 2, at.at(-1) + (at[1] - at[0]) / 2] },
        y: { range: (_, low, high) => [0, Math.max(1.1 * high, timed ? 0.01 : 2)] },
      },
      axes: [
        { ...axis, size: 24, space: 56, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
        {
          ...axis,
          size: timed ? 56 : 42,
          space: 28,
          grid: { stroke: colour("line"), width: 1 },
          values: (_, ticks) => ticks.map((tick) => (timed ? seconds(tick) : compact(tick))),
          ...(timed ? {} : { incrs: WHOLE }),
        },
      ],
      series: [
        { label: " ", value: (_, at) => (at == null ? "" : clock(at)) },
        ...lines.map(([, label, tone]) => ({
          label,
          stroke: colour(`${tone}-mark`),
          value: (_, value) => (value == null ? "" : exact(value)),
          ...look(tone),
        })),
      ],
    };
    return new uPlot(options, data(lines), element);
  }

  const resized = new ResizeObserver((entries) => {
    for (const { target } of entries) plots.get(target)?.setSize({ width: target.clientWidth, height: HEIGHT });
  });

  function update() {
    for (const element of activity()?.querySelectorAll(".plot") ?? []) {
      if (plots.has(element)) plots.get(element).setData(data(JSON.parse(element.dataset.lines)));
      else plots.set(element, draw(element));
      resized.observe(element);
    }
  }

  function redraw() {
    plots.forEach((plot) => plot.destroy());
    plots.clear();
    update();
  }

  document.addEventListener("pagechange", update);
  document.addEventListener("themechange", redraw);
  document.addEventListener("zonechange", redraw);
  update();
})();
