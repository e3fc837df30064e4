import { type Line, LINES } from './lines.ts';
import type { Results } from './results.ts';
import { formatNumber, median } from './statistics.ts';
import { columnsOf, NOT_MEASURED } from './tables.ts';

const SIDES = [
  { name: 'Longshore', colour: '#2a78c2' },
  { name: 'controller-runtime', colour: '#e08a2e' },
  { name: 'client-node', colour: '#7a8791' },
];
const MARGIN = 20;
const PANEL = { width: 420, height: 115 };
const BAR = { left: 120, width: 220, height: 18 };

const text = (x: number, y: number, content: string, attributes = '') =>
  `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;

/** Each panel has its own scale, from zero. */
function panel(line: Line, columns: number[][]): string[] {
  const top = Math.max(...columns.flat());
  const x = (value: number) => BAR.left + Math.round((value / top) * BAR.width);
  const bars = SIDES.flatMap(({ name, colour }, index) => {
    const values = columns[index]!;
    if (values.length === 0) return [];
    const y = 24 + index * (BAR.height + 5);
    const [middle, low, high] = [median(values), Math.min(...values), Math.max(...values)];
    const whisker = `M${x(low)} ${y + 5}v8m0 -4H${x(high)}m0 -4v8`;
    return [
      text(0, y + 13, name),
      `<rect x="${BAR.left}" y="${y}" width="${x(middle) - BAR.left}" height="${BAR.height}" fill="${colour}"/>`,
      ...(low < high ? [`<path d="${whisker}" stroke="#222" fill="none"/>`] : []),
      text(x(high) + 6, y + 13, formatNumber(middle)),
    ];
  });
  return [text(0, 14, `${line.plot} (${line.better} is better)`, 'font-weight="bold"'), ...bars];
}

export function plot(results: Results): string {
  const lines = LINES.filter((line) => line.plot && columnsOf(results, line).some(({ length }) => length));
  const panels = lines.flatMap((line, index) => [
    `<g transform="translate(${MARGIN + (index % 2) * PANEL.width} ${MARGIN + Math.floor(index / 2) * PANEL.height})">`,
    ...panel(line, columnsOf(results, line)),
    '</g>',
  ]);
  const [width, height] = [
    2 * (PANEL.width + MARGIN),
    Math.ceil(lines.length / 2) * PANEL.height + 2 * MARGIN,
  ];
  const caption = lines.length > 0 ? 'Bars are medians. Whiskers span the rounds.' : NOT_MEASURED;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12" fill="#222">`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    ...panels,
    text(MARGIN, height - 16, caption, 'fill="#666"'),
    '</svg>\n',
  ].join('\n');
}
