/** Returns an element. Its children may be text, which stays text. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

function formatted(value, decimals = 0) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return value == null ? "-" : value.toLocaleString("en-US", digits);
}

/** Returns the text of a packed block, or null if the page has none of that name. */
async function unpacked(name) {
  const block = document.getElementById(name);
  if (!block) return null;
  const letters = atob(block.textContent);
  const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const plotlyLoaded = unpacked("plotly").then((text) => document.head.append(element("script", { text })));

/** Calls `action` once, when an element comes near the screen or the page is printed. */
function whenWanted(target, action) {
  let isDone = false;
  const once = () => isDone || ((isDone = true), action());
  new IntersectionObserver((seen) => seen.some((one) => one.isIntersecting) && once(), { rootMargin: "600px" }).observe(target);
  addEventListener("beforeprint", () => target.checkVisibility() && once());
}
