/** What all charts share. Their text takes its colour from the style sheet, and so follows the theme. */
const GRID = "rgba(128, 136, 150, 0.25)";
const GREY = "#808896";
const LIMIT = "#e5484d";
/** Told apart by most people who see colours differently, on white and on black. Shapes tell more jobs apart. */
const COLOURS = ["#1f83c7", "#e06a10", "#0fa67b", "#cc79a7", "#d9a400", "#56b4e9", "#9468d6", "#a8705a", "#7f9c1e"];
const SHAPES = [
  ["circle", "\u25cf"], ["square", "\u25a0"], ["triangle-up", "\u25b2"], ["diamond", "\u25c6"],
  ["triangle-down", "\u25bc"], ["star", "\u2605"], ["triangle-left", "\u25c0"], ["triangle-right", "\u25b6"],
];

function styleOf(number) {
  const [symbol, sign] = SHAPES[number % SHAPES.length];
  return { color: COLOURS[number % COLOURS.length], symbol, sign };
}

/** Plotly reads some HTML in its texts, and a user's text must stay text. */
function asPlainText(text) {
  return String(text).replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);
}

function axis(title, more = {}) {
  return { title: { text: title, standoff: 6 }, gridcolor: GRID, zerolinecolor: GRID, automargin: true, rangemode: "tozero", ...more };
}

function draw(plot, traces, layout) {
  const shared = {
    font: { family: "system-ui, sans-serif", size: 12 },
    margin: { l: 10, r: 12, t: 14, b: 10 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { align: "left" },
    // On a phone, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const isNew = !plot.data;
  Plotly.react(plot, traces, { ...shared, ...layout }, { displayModeBar: false, responsive: true, showTips: false });
  if (isNew) plot.on("plotly_afterplot", () => keepShape(plot));
  keepShape(plot);
}

/** Lets the style sheet scale a chart to the paper. */
function keepShape(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    const [width, height] = ["width", "height"].map((name) => svg.getAttribute(name));
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    plot.style.setProperty("--shape", `${width} / ${height}`);
  }
}
