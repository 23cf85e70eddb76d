// Tables, and paging through long lists.

import { createButton, createElement, createHint, renderOnChange } from "./dom.js";
import { formatEventTime } from "./format.js";

const PAGE_SIZE = 15;

export const createTime = (iso, formatTime = formatEventTime) =>
  createElement("time", { dateTime: iso }, formatTime(iso));
export const createActions = (...buttons) => createElement("div", { className: "actions" }, buttons);

/** `columns` maps each heading to a function that gives an item's cell. */
export function createTable(columns, items, emptyText) {
  if (!items.length) return createHint(emptyText);
  const headings = Object.keys(columns).map((label) => createElement("th", { scope: "col" }, label));
  const createRow = (item) =>
    createElement(
      "tr",
      {},
      Object.entries(columns).map(([label, createCell]) =>
        createElement("td", { dataset: { label } }, createCell(item)),
      ),
    );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headings)),
    createElement("tbody", {}, items.map(createRow)),
  );
}

export class PagedTable {
  #offset = 0;
  #requestCount = 0;

  /** `fetchPage({offset, limit})` resolves to `{total, items}`, newest first. */
  constructor(container, columns, emptyText, fetchPage) {
    Object.assign(this, { container, columns, emptyText, fetchPage });
  }

  async refresh(offset = this.#offset) {
    this.#offset = offset;
    const requestNumber = ++this.#requestCount;
    const { total, items } = await this.fetchPage({ offset, limit: PAGE_SIZE });
    if (requestNumber !== this.#requestCount) return;
    const createPageButton = (label, target) =>
      createButton(label, "page", () => this.refresh(target), { disabled: target < 0 || target >= total });
    renderOnChange(this.container, [offset, total, items], () => [
      createTable(this.columns, items, this.emptyText),
      total > PAGE_SIZE &&
        createElement(
          "div",
          { className: "pager" },
          createElement("span", { className: "hint" }, `${offset + 1} to ${offset + items.length} of ${total}`),
          createPageButton("Newer", offset - PAGE_SIZE),
          createPageButton("Older", offset + PAGE_SIZE),
        ),
    ]);
  }
}
