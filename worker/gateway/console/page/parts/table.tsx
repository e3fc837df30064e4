// A table, and the links between its pages.

import type { ComponentChildren, VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { count } from '../format.ts';
import { href, route } from '../route.ts';

/** Links between the pages of a list. The cursor is in the address, so Back is the page before. */
export function Pager({
  page,
}: {
  page: { items: unknown[]; total: number; next: string | null };
}): VNode | null {
  const { path, params } = route.value;
  if (!page.next && !params.cursor) return null;
  return (
    <footer class="row spread">
      <span class="muted">
        {count(page.items.length)} of {count(page.total)}
      </span>
      <span class="row spread">
        {params.cursor && <a href={href(path, { ...params, cursor: undefined })}>First page</a>}
        {page.next && <a href={href(path, { ...params, cursor: page.next })}>Next page</a>}
      </span>
    </footer>
  );
}

export interface Column<Row> {
  title: string;
  cell(row: Row): ComponentChildren;
  /** `number`, `tight`, `name` or `rest`, and `wide-only` to leave it out on a narrow screen. */
  class?: string;
  /** The title is for screen readers only. */
  untitled?: boolean;
}

interface TableProps<Row> {
  rows: readonly Row[];
  keyOf: NoInfer<(row: Row) => string>;
  columns: (Column<NoInfer<Row>> | false)[];
}

/** Keeps the order of its rows while it has the focus or a selection: to move a row would lose either. */
export function Table<Row>(props: TableProps<Row>): VNode {
  const body = useRef<HTMLTableSectionElement>(null);
  const places = useRef(new Map<string, number>());
  const columns = props.columns.filter((column) => column !== false);
  const rows = props.rows.map((row) => ({ row, key: props.keyOf(row) }));
  if (body.current && isInUse(body.current)) {
    const placeOf = (key: string): number => places.current.get(key) ?? -1;
    rows.sort((a, b) => placeOf(a.key) - placeOf(b.key));
  }
  places.current = new Map(rows.map(({ key }, place) => [key, place]));

  return (
    <div class="scroller">
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.title} scope="col" class={column.class}>
                <span class={column.untitled ? 'unseen' : undefined}>{column.title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={body}>
          {rows.map(({ row, key }) => (
            <tr key={key}>
              {columns.map((column) => (
                <td key={column.title} class={column.class}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function isInUse(element: Element): boolean {
  const selection = getSelection();
  const isSelected = selection?.type === 'Range' && selection.containsNode(element, true);
  return isSelected || element.contains(document.activeElement);
}
