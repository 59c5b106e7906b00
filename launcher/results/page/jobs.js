/** A job's details and its workers over time are unpacked when it is opened. */
async function fill(job) {
  const [details, timeline] = await Promise.all(["details", "timeline"].map((part) => unpacked(`${job.id}-${part}`)));
  // The report escaped the users' text in this, as in the rest of the page.
  if (details) job.insertAdjacentHTML("beforeend", JSON.parse(details));
  const data = JSON.parse(timeline);
  if (!data) {
    const why = timeline ? "It has no samples over time." : "This page has no room for more of it. Report it on its own.";
    return job.append(element("p", { className: "quiet" }, why));
  }
  await plotlyLoaded;
  const keys = Object.entries(data.colours).map(([name, colour]) => element("span", {}, element("i", { style: `background: ${colour}` }), name));
  const figures = Object.entries(data.charts).map(([title, lines]) => {
    const plot = element("div", { className: "chart" });
    whenWanted(plot, () => drawOverTime(plot, data, title, lines));
    return element("figure", {}, element("figcaption", {}, title), plot);
  });
  job.firstElementChild.after(
    element("h4", {}, "Over time ", data.bands.length > 0 && element("small", {}, "each grey band is a point, with its concurrency or rollout")),
    element("p", { className: "quiet keys" }, ...keys.flatMap((key) => [key, " "]), data.leftOut > 0 && `${data.leftOut} more workers are not drawn.`),
    element("div", { className: "over-time" }, ...figures),
  );
}

function drawOverTime(plot, { seconds, steps, colours, bands }, title, lines) {
  const [unit, size] = seconds > 3 * 3600 ? ["h", 3600] : seconds > 300 ? ["min", 60] : ["s", 1];
  const dx = seconds / steps / size;
  const traces = Object.entries(lines).map(([name, y]) => ({
    name: asPlainText(name), y, x0: dx / 2, dx, mode: "lines+markers", line: { color: colours[name], width: 1.5 },
    // A value with a gap on both sides has no line.
    marker: { size: y.map((_, at) => (y[at - 1] == null && y[at + 1] == null ? 4 : 0)), line: { width: 0 } },
    hovertemplate: `%{fullData.name}: %{y:,} at %{x:.3~r} ${unit}<extra></extra>`,
  }));
  for (const trace of traces) if (!trace.marker.size.some((size, at) => size && trace.y[at] != null)) trace.mode = "lines";
  const shapes = bands.map((band) => ({
    type: "rect", x0: band.from / size, x1: band.to / size, y0: 0, y1: 1, yref: "paper", layer: "below", fillcolor: "rgba(128, 136, 150, 0.16)", line: { width: 0 },
    label: { text: band.to - band.from > seconds / 24 ? String(band.label) : "", textposition: "top center", yanchor: "bottom", padding: 0, font: { size: 11, color: GREY } },
  }));
  const isEmpty = traces.every((trace) => !trace.y.some(Boolean));
  const range = title.includes("%") ? { range: [0, 102] } : isEmpty ? { range: [0, 1] } : {};
  draw(plot, traces, { xaxis: axis("", { range: [0, seconds / size], ticksuffix: ` ${unit}`, nticks: 6, showgrid: false }), yaxis: axis("", { nticks: 5, ...range }), shapes });
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches(".job")) target.open = true;
}

for (const job of document.querySelectorAll(".job")) {
  const once = () => job.open && (job.filled ??= fill(job));
  job.addEventListener("toggle", once);
  once();
}
addEventListener("hashchange", openTarget);
openTarget();
