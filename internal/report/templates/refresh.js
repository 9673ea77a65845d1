// Refreshes the live page. It edits the document's nodes instead of replacing
// them, which keeps the scroll position, the focus and the selection.

const refreshIntervalMs = 5000;
const responseTimeoutMs = 5000;

let lastRefreshTime = new Date();
let refreshTimer = setTimeout(refreshPage, refreshIntervalMs);
let latestRequestNumber = 0;

/**
 * Replaces only the words that differ, so that a selection keeps its words.
 * @param {Text} node
 * @param {string} text
 * @returns {void}
 */
function updateText(node, text) {
  if (node.data === text) return;
  const oldWords = node.data.split(/(\s+)/);
  const newWords = text.split(/(\s+)/);
  while (oldWords.length > 0 && oldWords.at(-1) === newWords.at(-1)) {
    oldWords.pop();
    newWords.pop();
  }
  let offset = 0;
  for (let i = 0; i < Math.max(oldWords.length, newWords.length); i++) {
    const [oldWord, newWord] = [oldWords[i] ?? "", newWords[i] ?? ""];
    if (oldWord !== newWord) {
      // Unlike replaceData, this order does not collapse a selection of oldWord.
      node.insertData(offset, newWord);
      node.deleteData(offset + newWord.length, oldWord.length);
    }
    offset += newWord.length;
  }
}

/**
 * @param {Node} node
 * @returns {string} a key that a node shares with its next version
 */
function getNodeKey(node) {
  const id = node instanceof HTMLElement && (node.id || node.dataset.key);
  return `${node.nodeName} ${id || ""}`;
}

/**
 * @param {Node} node
 * @returns {boolean} whether moving node would lose the focus or the selection
 */
function isInUse(node) {
  const selection = getSelection();
  return [
    document.activeElement,
    selection?.anchorNode,
    selection?.focusNode,
  ].some((used) => node.contains(used ?? null));
}

/**
 * @param {Element} element
 * @param {Element} next the element's next version, whose children may be moved
 * @returns {void}
 */
function updateChildren(element, next) {
  const unmatched = Map.groupBy([...element.childNodes], getNodeKey);
  const pairs = [...next.childNodes].map((nextChild) => [
    unmatched.get(getNodeKey(nextChild))?.shift() ?? nextChild,
    nextChild,
  ]);
  for (const child of [...unmatched.values()].flat()) child.remove();
  let cursor = element.firstChild;
  for (const [child, nextChild] of pairs) {
    // Text moves instead of an element, which may be the scroll anchor.
    while (cursor instanceof Text && child instanceof Element) {
      cursor = cursor.nextSibling;
    }
    const position = cursor?.compareDocumentPosition(child);
    const followsCursor = position === Node.DOCUMENT_POSITION_FOLLOWING;
    if (child === cursor || (followsCursor && isInUse(child))) {
      cursor = child.nextSibling;
    } else {
      element.insertBefore(child, cursor);
    }
    updateNode(child, nextChild);
  }
}

/**
 * @param {Node} node
 * @param {Node} next the node's next version
 * @returns {void}
 */
function updateNode(node, next) {
  if (node instanceof Text) updateText(node, next.textContent ?? "");
  if (!(node instanceof Element && next instanceof Element)) return;
  if (node.isEqualNode(next)) return;
  for (const name of node.getAttributeNames()) {
    if (!next.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, next);
}

/**
 * @param {Document} page
 * @returns {void}
 */
function showPage(page) {
  const focusedLink = document.activeElement?.closest("a");
  document.title = page.title;
  updateNode(document.body, page.body);
  // A row that moves to the other table is a new node.
  if (focusedLink?.isConnected === false) {
    [...document.links]
      .find((link) => link.href === focusedLink.href)
      ?.focus({ preventScroll: true });
  }
  lastRefreshTime = new Date();
  document.dispatchEvent(new Event("refreshed"));
}

/**
 * Withdraws every claim about the present, until the next call to showPage.
 * @param {string} reason
 * @returns {void}
 */
function showOutOfDate(reason) {
  const time = lastRefreshTime.toISOString().slice(11, 19);
  const heading = document.createElement("h1");
  heading.textContent = "The origins' state is unknown.";
  document.getElementById("headline")?.replaceChildren(heading);
  document.getElementById("status")?.replaceChildren("no data");
  const notice = document.getElementById("disconnected");
  notice?.replaceChildren(`${reason} The figures are from ${time} UTC.`);
  notice?.removeAttribute("hidden");
  document.body.classList.add("disconnected");
  document.title = `[no data] ${reason} – retry-exporter`;
}

/** @returns {Promise<Document | null>} null unless the response is a live page */
async function fetchPage() {
  const response = await fetch(location.href, {
    signal: AbortSignal.timeout(responseTimeoutMs),
  });
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  return response.ok && page.getElementById("headline") ? page : null;
}

/** @returns {Promise<void>} */
async function refreshPage() {
  clearTimeout(refreshTimer);
  const requestNumber = ++latestRequestNumber;
  const page = await fetchPage().catch(() => null);
  if (requestNumber !== latestRequestNumber) return;
  refreshTimer = setTimeout(refreshPage, refreshIntervalMs);
  if (page) showPage(page);
  else showOutOfDate("The exporter does not answer.");
}

/**
 * @param {string} query the page's new query string
 * @returns {void}
 */
function applyQuery(query) {
  history.replaceState(null, "", `?${query}`);
  refreshPage();
}

// A browser delays or stops the timers of a hidden page.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  const ageMs = Date.now() - lastRefreshTime.getTime();
  if (ageMs > 2 * refreshIntervalMs + responseTimeoutMs) {
    showOutOfDate("Waiting for the exporter.");
  }
  refreshPage();
});
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.name === "filter")) return;
  const query = new URLSearchParams(location.search);
  query.set("filter", target.value);
  applyQuery(query.toString());
});
document.addEventListener("click", (event) => {
  const link = event.target;
  if (!(link instanceof HTMLAnchorElement && link.matches("thead a"))) return;
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  applyQuery(link.search.slice(1));
});
