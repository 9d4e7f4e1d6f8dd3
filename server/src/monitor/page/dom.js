// @ts-check
// Ways to write to the document. Clients choose their own names, so nothing here parses markup.

/** @typedef {{ cells: string[], data: Record<string, string> }} Row */

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Leaves unchanged text alone, so that it can be selected and copied.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Each cell takes the classes of its column's heading.
 * @param {string} selector
 * @param {Row[]} rows
 */
export function fillTable(selector, rows) {
  const table = /** @type {HTMLTableElement} */ (find(selector));
  const [headings, body] = [table.rows[0].cells, table.tBodies[0]];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach(({ cells, data }, index) => {
    const row = body.rows[index] ?? body.insertRow();
    Object.assign(row.dataset, data);
    cells.forEach((text, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      cell.className = headings[column].className;
      setText(cell, text);
    });
    // The name may have been cut short.
    row.cells[0].title = cells[0];
  });
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Element | string)} children A string becomes a text node.
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}
