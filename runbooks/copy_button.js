// Adds a copy button to each code block.

/**
 * Copies code without its final newline, so that a pasted command does not run
 * before it is edited. navigator.clipboard exists only on HTTPS and localhost,
 * and exporters are mostly reached over plain HTTP.
 * @param {Element} code
 * @returns {boolean} whether the browser allowed the copy
 */
function copyCode(code) {
  /** @param {ClipboardEvent} event */
  const writeText = (event) => {
    event.clipboardData?.setData("text/plain", code.textContent.trimEnd());
    event.preventDefault();
  };
  getSelection()?.selectAllChildren(code);
  document.addEventListener("copy", writeText);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", writeText);
  return isCopied;
}

for (const code of document.querySelectorAll("pre > code")) {
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.addEventListener("click", () => {
    button.textContent = copyCode(code) ? "Copied" : "Not copied";
    setTimeout(() => button.replaceChildren("Copy"), 2000);
  });
  code.before(button);
}
