// A table, and the links between its pages.

import type { ComponentChildren, VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { count } from '../format.ts';
import { href, route } from '../route.ts';

/** A cursor leads only forwards, so this keeps the address of the page that gave each. */
const pageBefore = new Map<string | undefined, string>();

/** Links between the pages of a list. The address has the cursor, and in `skipped` how many items came before. */
export function Pager({
  page: { items, total, next },
}: {
  page: { items: unknown[]; total?: number; next: string | null };
}): VNode | null {
  const { path, params } = route.value;
  if (!next && !params.cursor) return null;
  const skipped = (params.cursor && Number(params.skipped)) || 0;
  const seen = skipped + items.length;
  const before = pageBefore.get(params.cursor);
  return (
    <footer class="row spread">
      <span class="muted">
        {items.length > 0 && `${count(skipped + 1)}–${count(seen)}`}
        {items.length > 0 && total !== undefined && ` of ${count(Math.max(total, seen))}`}
      </span>
      <span class="row">
        {params.cursor && (
          <a class="button" href={href(path, { ...params, cursor: undefined, skipped: undefined })}>
            First page
          </a>
        )}
        {before && (
          <a class="button" href={before}>
            Previous page
          </a>
        )}
        {next && (
          <a
            class="button"
            href={href(path, { ...params, cursor: next, skipped: String(seen) })}
            onClick={() => pageBefore.set(next, href(path, params))}
          >
            Next page
          </a>
        )}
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

/**
 * On a narrow screen each row becomes a card. It keeps the order of its rows while it has the focus or a selection: to
 * move a row would lose either.
 */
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
                <td
                  key={column.title}
                  class={column.class}
                  data-title={column.untitled ? undefined : column.title}
                >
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
