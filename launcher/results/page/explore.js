/** A group's charts, with the limits that the reader can move and the jobs that the reader can hide. */
const MOST_LABELS = 40;
const SLIDER_STEPS = 1000;
const KEY = "The best point has a ring, and a hollow one breaks a limit. The grey band is the Pareto front, and the labels are concurrencies. Choose a point to learn more of it.";

class Explorer {
  constructor(data) {
    Object.assign(this, data);
    this.section = document.getElementById(data.name);
    this.table = this.section.querySelector(".ranking");
    this.jobs.forEach((job, number) => Object.assign(job, styleOf(number), { dots: [] }));
    for (const dot of this.dots) {
      Object.assign(dot, { job: this.jobs[dot.job], rows: [] });
      dot.job.dots.push(dot);
    }
    this.rows.forEach((row, number) => {
      Object.assign(row, { tr: document.getElementById(`${this.name}p${number}`), dot: this.dots[row.dot], job: this.jobs[row.job] });
      row.dot?.rows.push(row);
    });
    // The report's own verdict stands until the reader changes something.
    this.written = [this.table.tHead, ...this.rows.map((row) => row.tr)].map((part) => ({
      part, className: part.className, cells: [...part.querySelectorAll("td, button")].map((cell) => [cell, cell.className, [...cell.childNodes]]),
    }));
    this.plots = [0, 1, 2].map(() => element("div", { className: "chart" }));
    this.whatIf = element("div", { className: "answer what-if", hidden: true, ariaLive: "polite" });
    this.chosen = element("div", { className: "chosen-point" });
    const plots = element("div", { className: "charts" }, ...this.plots);
    this.section.querySelector(".explorer").append(this.controls(), this.whatIf, this.legend(), plots, element("p", { className: "quiet" }, KEY), this.chosen);
    this.reset();
    whenWanted(plots, () => {
      this.isDrawn = true;
      this.draw();
      for (const plot of this.plots) plot.on("plotly_click", ({ points }) => this.choose(this.dots[points[0].customdata]));
    });
  }

  /** Turns seconds into what is shown, and back. */
  shown(name, seconds) {
    if (seconds == null) return null;
    return this.latencies[name].isRate ? 1 / seconds : seconds * 1000;
  }

  seconds(name, shown) {
    return this.latencies[name].isRate ? 1 / shown : shown / 1000;
  }

  get chosenStatistic() {
    return this.select.value;
  }

  title(name) {
    const latency = this.latencies[name];
    return `${this.statistics[this.chosenStatistic]}${latency.name} ${latency.unit}`;
  }

  controls() {
    const options = Object.keys(this.statistics).map((name) => element("option", {}, name));
    this.select = element("select", { onchange: () => this.change() }, ...options);
    this.fields = {};
    const limits = Object.entries(this.latencies).map(([name, latency]) => {
      const label = `${latency.name} ${latency.isRate ? "at least" : "at most"}`;
      const values = this.dots.flatMap((dot) => Object.values(dot.seconds[name])).filter(Boolean).map((one) => this.shown(name, one));
      const [low, high] = [Math.min(...values) / 1.2, Math.max(...values) * 1.2];
      const field = element("input", { type: "number", min: 0, step: "any", placeholder: "no limit", ariaLabel: label });
      const slider = element("input", { type: "range", max: SLIDER_STEPS, ariaLabel: `Move the limit on ${latency.name}`, disabled: !values.length });
      field.place = () => (slider.value = field.value > 0 ? (SLIDER_STEPS * Math.log(field.value / low)) / Math.log(high / low) : latency.isRate ? 0 : SLIDER_STEPS);
      field.oninput = () => (field.place(), this.change());
      slider.oninput = () => ((field.value = +(low * (high / low) ** (slider.value / SLIDER_STEPS)).toPrecision(3)), this.change());
      this.fields[name] = field;
      return element("span", {}, label, field, latency.unit, slider);
    });
    this.resetButton = element("button", { onclick: () => this.reset() }, "Reset");
    return element("div", { className: "limits" }, element("label", {}, "Judge the", this.select), ...limits, this.resetButton);
  }

  legend() {
    const show = (isShown) => () => {
      for (const job of this.jobs) job.box.checked = isShown;
      this.change();
    };
    const labels = this.jobs.map((job) => {
      job.box = element("input", { type: "checkbox", onchange: () => this.change() });
      const about = element("small", {}, [job.topology, `job ${job.label}`].filter(Boolean).join(", "));
      return element("label", {}, job.box, element("b", { style: `color: ${job.color}` }, job.sign), ` ${job.name} `, about);
    });
    const buttons = [element("button", { onclick: show(true) }, "All"), " ", element("button", { onclick: show(false) }, "None")];
    return element("div", { className: "legend" }, this.jobs.length > 4 && element("span", {}, ...buttons), ...labels);
  }

  reset() {
    this.select.value = this.statistic;
    for (const [name, field] of Object.entries(this.fields)) {
      const shown = this.shown(name, this.limits[0]?.seconds[name]);
      field.value = shown == null ? "" : +shown.toPrecision(12);
      field.place();
    }
    for (const job of this.jobs) job.box.checked = true;
    for (const { part, className, cells } of this.written) {
      part.className = className;
      for (const [cell, own, children] of cells) Object.assign(cell, { className: own }).replaceChildren(...children);
    }
    for (const dot of this.dots) Object.assign(dot, { isBestNow: dot.isBest, breaksNow: dot.breaks });
    this.limitsNow = this.limits.filter((limits) => limits.statistic === this.statistic).map((limits) => limits.seconds);
    this.show(false);
  }

  /** Holds every job to the limits in the fields, as the command's options would. */
  change() {
    const set = Object.entries(this.fields).filter(([, field]) => field.value > 0);
    const limits = set.map(([name, field]) => [name, this.seconds(name, +field.value)]);
    const broken = (dot) => limits.filter(([name, most]) => !((dot.seconds[name][this.chosenStatistic] ?? Infinity) <= most)).map(([name]) => name);
    const within = this.dots.filter((dot) => dot.job.box.checked && dot.throughput != null && !broken(dot).length);
    const [best, ...others] = within.sort((one, other) => other.throughput - one.throughput);
    for (const dot of this.dots) Object.assign(dot, { isBestNow: dot === best, breaksNow: broken(dot).length > 0 });
    this.limitsNow = [Object.fromEntries(limits)];
    this.rewriteTable((row) => (row.dot ? broken(row.dot) : []));
    const words = set.map(([name, field]) => `${this.latencies[name].option} ${field.value}${this.latencies[name].isRate ? "" : "ms"}`);
    this.tellBest(best, others.find((dot) => dot.job !== best.job) ?? others[0], [...words, `--statistic ${this.chosenStatistic}`].join(" "));
    this.show(true);
  }

  rewriteTable(brokenBy) {
    const headings = [...this.table.tHead.querySelectorAll("[data-latency]")];
    const columns = headings.map((heading) => [heading.cellIndex, heading.dataset.latency.replace(/^[^_]+_/, "")]);
    headings.forEach((heading, at) => (heading.firstChild.textContent = this.title(columns[at][1])));
    for (const row of this.rows) {
      const broken = brokenBy(row);
      for (const [at, name] of columns) {
        row.tr.cells[at].textContent = formatted(this.shown(name, row.seconds[name][this.chosenStatistic]), this.latencies[name].decimals);
        row.tr.cells[at].classList.toggle("over", broken.includes(name));
      }
      const breaks = broken.length && `breaks ${broken.map((name) => this.latencies[name].name).join(" and ")}`;
      row.tr.lastElementChild.textContent = [row.dot?.isBestNow && "best", breaks, ...row.remarks].filter(Boolean).join(", ");
      row.tr.classList.toggle("best", Boolean(row.dot?.isBestNow));
      row.tr.classList.toggle("breaks", broken.length > 0);
    }
  }

  tellBest(best, second, options) {
    if (!best) return this.whatIf.replaceChildren(element("p", { className: "lead" }, "No point that is shown meets these limits."));
    const lead = second?.throughput ? ` It leads ${this.describe(second)} by ${formatted(100 * (best.throughput / second.throughput - 1), 1)}%.` : "";
    this.whatIf.replaceChildren(
      element("p", { className: "lead" }, `With your changes: ${this.describe(best)}`),
      element("p", {}, `${formatted(best.throughput)} tokens/s per GPU, on ${best.runs} run${best.runs > 1 ? "s" : ""}.${lead}`),
      best.command ? element("pre", { className: "command" }, best.command) : "",
      element("p", { className: "quiet" }, `To learn whether that is more than noise, give pdctl report ${options}`),
    );
  }

  describe(dot) {
    return `${dot.job.name} (job ${dot.job.label}) at concurrency ${dot.concurrency}`;
  }

  show(isChanged) {
    this.whatIf.hidden = !isChanged;
    this.resetButton.disabled = !isChanged;
    for (const row of this.rows) row.tr.isOfHiddenJob = !row.job.box.checked;
    filterRows(this.table);
    // Many jobs take longer to draw than a slider takes to move.
    clearTimeout(this.drawing);
    if (this.isDrawn) this.drawing = setTimeout(() => this.draw(), this.jobs.length);
  }

  figures(dot) {
    const latencies = Object.entries(this.latencies).map(([name, { decimals }]) => `${this.title(name)}: ${formatted(this.shown(name, dot.seconds[name][this.chosenStatistic]), decimals)}`);
    const repeats = dot.runs > 1 ? [`the mean of ${dot.runs} runs`] : [];
    return [`tokens/s per GPU: ${formatted(dot.throughput)}`, `tokens/s per user: ${formatted(dot.speed, 1)}`, ...latencies, ...repeats];
  }

  choose(dot) {
    if (!dot) return;
    for (const row of this.rows) row.tr.classList.toggle("chosen", row.dot === dot);
    const unfilter = () => this.table.filter && ((this.table.filter.value = ""), filterRows(this.table));
    const toRow = element("a", { href: `#${dot.rows[0].tr.id}`, onclick: () => void unfilter() }, "Its row");
    this.chosen.replaceChildren(
      element("p", {}, element("b", {}, this.describe(dot)), " ", toRow, " \u00b7 ", element("a", { href: `#${dot.job.anchor}` }, "Its workers over time")),
      element("p", { className: "quiet" }, [dot.job.topology, ...this.figures(dot)].filter(Boolean).join("; ")),
      element("p", {}, dot.rows[0].why),
      dot.command ? element("pre", { className: "command" }, dot.command) : "",
    );
    this.chosen.scrollIntoView({ block: "nearest" });
  }

  /** Returns a line for each job that is shown. A point that breaks a limit is hollow, and the best has a ring. */
  traces(x, y, size) {
    const has = (point) => x(point) && y(point) != null;
    const shown = this.jobs.filter((job) => job.box.checked);
    const places = (points) => ({ x: points.map(x), y: points.map(y) });
    const lines = shown.map((job) => {
      const dots = job.dots.filter(has).sort((one, other) => one.concurrency - other.concurrency);
      const name = job.name.length > 44 ? `${job.name.slice(0, 20)}...${job.name.slice(-21)}` : job.name;
      const about = (dot) => [`job ${job.label}, ${job.topology || "?"}, concurrency ${dot.concurrency}`, ...this.figures(dot)].map(asPlainText);
      return {
        ...places(dots), dots, mode: "lines+markers", line: { color: job.color, width: 1 }, cliponaxis: false,
        marker: { color: job.color, size, line: { width: 1.5, color: job.color }, symbol: dots.map((dot) => job.symbol + (dot.breaksNow ? "-open" : "")) },
        customdata: dots.map((dot) => this.dots.indexOf(dot)),
        hoverinfo: "text", hovertext: dots.map((dot) => [`<b>${asPlainText(name)}</b>`, ...about(dot)].join("<br>")),
      };
    });
    const dots = lines.flatMap((line) => line.dots);
    const repeats = dots.filter((dot) => dot.runs > 1).flatMap((dot) => dot.rows.map((row) => ({ ...row, concurrency: dot.concurrency }))).filter(has);
    const aside = { mode: "markers", hoverinfo: "skip", cliponaxis: false };
    return [
      ...lines.map(({ dots, ...line }) => line),
      { ...places(repeats), ...aside, marker: { size: 3, color: repeats.map((row) => row.job.color) } },
      { ...places(dots.filter((dot) => dot.isBestNow)), ...aside, name: "best", marker: { symbol: "circle-open", size: 2.6 * size, color: GREY, line: { width: 2.5 } } },
    ];
  }

  draw() {
    const shown = this.dots.filter((dot) => dot.job.box.checked && dot.speed && dot.throughput != null);
    const front = shown.filter((dot) => dot.isFront).sort((one, other) => one.speed - other.speed);
    const places = (dots) => ({ x: dots.map((dot) => dot.speed), y: dots.map((dot) => dot.throughput), hoverinfo: "skip" });
    const band = { ...places(front), mode: "lines", line: { color: GRID, width: 9 } };
    const labelled = spacedOut([...shown.filter((dot) => dot.isBestNow), ...front, ...(shown.length <= MOST_LABELS ? shown : [])]);
    const labels = { ...places(labelled), mode: "text", text: labelled.map((dot) => `${dot.isBestNow ? "   " : " "}${dot.concurrency}`), textposition: "top right", textfont: { size: 11 }, cliponaxis: false };
    // Interactivity is 1 / TPOT, so a limit on the same statistic can be drawn against it.
    const floors = this.chosenStatistic === this.speedStatistic ? this.limitsNow.filter((limits) => limits.tpot).map((limits) => 1 / limits.tpot) : [];
    draw(this.plots[0], [band, ...this.traces((point) => point.speed, (point) => point.throughput, 8), labels], {
      xaxis: axis(this.speed), yaxis: axis("tokens/s per GPU"), shapes: floors.map((at) => limitLine("x", at, "TPOT limit")),
    });
    const levels = [...new Set(shown.map((dot) => dot.concurrency))].filter(Boolean).sort((one, other) => one - other);
    const apart = (levels.at(-1) / levels[0]) ** (1 / 9);
    const tickvals = levels.reduce((ticks, level) => (level >= apart * (ticks.at(-1) ?? 0) ? [...ticks, level] : ticks), []);
    const isLimited = (name) => this.limitsNow.some((limits) => limits[name]);
    const names = Object.keys(this.latencies).sort((one, other) => isLimited(other) - isLimited(one));
    this.plots.slice(1).forEach((plot, at) => {
      const name = names[at];
      const traces = this.traces((point) => point.concurrency, (point) => this.shown(name, point.seconds[name][this.chosenStatistic]), 6);
      const limits = this.limitsNow.filter((limits) => limits[name]).map((limits) => this.shown(name, limits[name]));
      // An overloaded point's latency can be a hundred times another's.
      const values = [...traces.flatMap((trace) => trace.y), ...limits].filter(Boolean);
      const scale = Math.max(...values) > 50 * Math.min(...values) ? { type: "log", dtick: 1, tickformat: ",~r" } : { type: "linear" };
      draw(plot, traces, {
        xaxis: axis(at ? "concurrency" : "", { type: "log", tickvals, tickformat: "d" }), yaxis: axis(this.title(name), scale),
        shapes: limits.map((value) => limitLine("y", value, "limit")),
      });
    });
  }
}

/** Leaves out each dot whose label would overlap that of an earlier one. */
function spacedOut(dots) {
  const gaps = ["speed", "throughput"].map((key) => [key, Math.max(...dots.map((dot) => dot[key])) / 20]);
  const isNear = (one, other) => gaps.every(([key, gap]) => Math.abs(one[key] - other[key]) < gap);
  return dots.reduce((kept, dot) => (kept.some((other) => isNear(dot, other)) ? kept : [...kept, dot]), []);
}

function limitLine(axisName, at, text) {
  const other = axisName === "x" ? "y" : "x";
  const ends = { [`${axisName}0`]: at, [`${axisName}1`]: at, [`${other}0`]: 0, [`${other}1`]: 1, [`${other}ref`]: "paper" };
  const label = { text, textposition: "start", ...(axisName === "x" ? { xanchor: "left" } : { xanchor: "left", yanchor: "top" }), font: { color: LIMIT, size: 11 } };
  return { type: "line", ...ends, line: { color: LIMIT, width: 1.5, dash: "dash" }, label };
}

Promise.all([unpacked("groups"), plotlyLoaded]).then(([text]) => {
  for (const data of JSON.parse(text)) new Explorer(data);
});
