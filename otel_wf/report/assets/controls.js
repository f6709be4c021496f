// What the tables and commands that the page already holds can do: sort, and be copied.

const UNIT_SIZES = {
  ...Object.fromEntries(SIZE_UNITS.map((name, power) => [name, 1024 ** power])),
  ms: 0.001, s: 1, m: 60, h: 3600, d: 86400,
};

// The figure that a cell shows, such as "≥ 1.5 GiB", "2h 05m" or "45%". Of "3 → 5" it is the later,
// and of "6 of 7" the first.
function figureIn(cell) {
  const text = cell.innerText.split("\n")[0].split("→").at(-1).split(" of ")[0].replaceAll(",", "");
  const parts = [...text.matchAll(/([\d.]+) ?([A-Za-z]*)/g)];
  const sum = parts.reduce((total, [, digits, unit]) => total + digits * (UNIT_SIZES[unit] ?? 1), 0);
  return parts.length ? (text.includes("−") ? -sum : sum) : null;
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  // A table whose rows have remarks keeps each with its own in one body.
  const groups = table.tBodies.length > 1 || table.querySelector(".remark") ? [...table.tBodies] : [...table.tBodies[0].rows];
  const collator = new Intl.Collator("en", { numeric: true });
  headings.forEach((heading, column) => {
    const isFigure = heading.classList.contains("number");
    heading.replaceChildren(element("button", { type: "button" }, ...heading.childNodes));
    heading.onclick = () => {
      const now = heading.getAttribute("aria-sort");
      const sign = now ? (now === "ascending" ? -1 : 1) : isFigure ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const values = new Map(groups.map((group) => {
        const cell = (group.rows?.[0] ?? group).cells[column];
        return [group, isFigure ? figureIn(cell) : cell.innerText];
      }));
      const compare = isFigure ? (a, b) => a - b : collator.compare;
      const known = groups.filter((group) => values.get(group) != null).sort((a, b) => sign * compare(values.get(a), values.get(b)));
      groups[0]?.parentNode.append(...known, ...groups.filter((group) => values.get(group) == null));
    };
  });
}

function addCopyButton(holder) {
  const button = element("button", { type: "button", "aria-label": `Copy ${holder.textContent}` }, "Copy");
  button.onclick = async () => {
    // A page served without TLS has no clipboard, so the text is left selected.
    getSelection().selectAllChildren(holder.firstChild);
    const copied = await navigator.clipboard?.writeText(holder.firstChild.textContent).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "Ctrl-C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  holder.append(button);
}

function setUpControls() {
  document.querySelectorAll("table.sortable").forEach(makeSortable);
  document.querySelectorAll(".copyable").forEach(addCopyButton);
  // Firefox leaves what has the focus where it is as long as a part of it shows.
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(".scroll tbody :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}
