/** Every table sorts by a click on a heading, and a long one has a field that filters its rows. */
const FEWEST_ROWS_TO_FILTER = 8;
const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(table, heading) {
  const isFigure = heading.classList.contains("n");
  const isDown = heading.ariaSort ? heading.ariaSort === "ascending" : isFigure;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = isDown ? "descending" : "ascending";
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return { row, key: isFigure ? parseFloat(text.replace(/[,~]/g, "")) : text };
  });
  const compare = isFigure ? (one, other) => one - other : inNaturalOrder;
  const isMissing = ({ key }) => Number.isNaN(key);
  keyed.sort((one, other) => isMissing(one) - isMissing(other) || (isDown ? -1 : 1) * compare(one.key, other.key));
  table.tBodies[0].append(...keyed.map(({ row }) => row));
}

/** Shows the rows that have every word of the table's filter, unless their job is hidden. */
function filterRows(table) {
  const words = (table.filter?.value ?? "").toLowerCase().split(/\s+/);
  for (const row of table.tBodies[0].rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = Boolean(row.isOfHiddenJob) || !words.every((word) => text.includes(word));
  }
}

for (const table of document.querySelectorAll("table:not(.answer table)")) {
  for (const heading of table.tHead.rows[0].cells) {
    heading.replaceChildren(element("button", { onclick: () => sortBy(table, heading) }, ...heading.childNodes));
  }
  if (table.matches(".ranking") || table.tBodies[0].rows.length >= FEWEST_ROWS_TO_FILTER) {
    const about = { placeholder: "Filter the rows", ariaLabel: "Filter the rows" };
    table.filter = element("input", { type: "search", className: "filter", ...about, oninput: () => filterRows(table) });
    table.parentNode.before(table.filter);
  }
}
