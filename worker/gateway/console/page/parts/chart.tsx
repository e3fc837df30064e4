// The charts of queue depth, throughput and latency.

import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import type { Series } from '../../../api/schemas/overview.ts';
import { type InCluster, usePoll } from '../api.ts';
import { clock, duration, rough } from '../format.ts';
import { Empty, Loaded, type Tone } from './basics.tsx';

const SHORTEST_SECONDS = 300;

/** The charts of one cluster, or of all that the user may see. */
export function Activity({ of }: { of?: InCluster }): VNode {
  const series = usePoll<Series>('series', { ...of });
  return (
    <div class={series.data?.complete ? undefined : 'panel before-charts'}>
      <Loaded from={series}>
        {(data) => (data.complete ? <Charts {...data} /> : <Empty>Reading the last hour…</Empty>)}
      </Loaded>
    </div>
  );
}

function Charts({ points: all, stepSeconds }: Series): VNode {
  // A young installation would otherwise be a sliver at the right edge.
  const firstBusy = all.findIndex(({ runs, due }) => runs > 0 || due);
  const first = Math.max(0, Math.min(firstBusy, all.length - SHORTEST_SECONDS / stepSeconds));
  const points = all.slice(first);
  const times = points.map(({ time }) => Date.parse(time));
  const perMinute = (value: number): number => (value * 60) / stepSeconds;
  return (
    <div class="thirds">
      <Chart
        title="Queue depth"
        times={times}
        format={rough}
        lines={[{ label: 'waiting at peak', tone: 'busy', values: points.map(({ due }) => due) }]}
      />
      <Chart
        title="Throughput"
        times={times}
        format={rough}
        lines={[
          { label: 'runs/min', tone: 'good', values: points.map(({ runs }) => perMinute(runs)) },
          {
            label: 'failed',
            tone: 'bad',
            hidesZero: true,
            values: points.map(({ failures }) => perMinute(failures)),
          },
        ]}
      />
      <Chart
        title="Latency"
        times={times}
        format={duration}
        logarithmic
        lines={[
          { label: 'run p99', tone: 'calm', values: points.map(({ runP99Ms }) => runP99Ms) },
          { label: 'run p50', tone: 'off', values: points.map(({ runP50Ms }) => runP50Ms) },
          { label: 'wait p99', tone: 'warn', values: points.map(({ waitP99Ms }) => waitP99Ms) },
        ]}
      />
    </div>
  );
}

interface ChartLine {
  label: string;
  tone: Tone;
  /** One for each time. Null leaves a gap. */
  values: (number | null)[];
  /** Draws nothing along a stretch of zeros. */
  hidesZero?: boolean;
}

interface ChartProps {
  title: string;
  /** In milliseconds since 1970. */
  times: number[];
  /** The first is filled, and its reading is the headline. Their number and tones must not change. */
  lines: [ChartLine, ...ChartLine[]];
  /** From 1 up, so that one spike does not flatten the rest. */
  logarithmic?: boolean;
  format: (value: number) => string;
}

const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60];

const COLOURS: Record<Tone, string> = {
  good: '--good-fill',
  warn: '--warn-fill',
  bad: '--bad-fill',
  calm: '--calm',
  busy: '--accent',
  off: '--edge',
};

/** A time series, with the readings under the pointer or else the latest. */
function Chart(props: ChartProps): VNode {
  const { title, times, lines, format } = props;
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [pointed, setPointed] = useState<number | undefined>(undefined);

  useEffect(() => {
    const element = frame.current!;
    const chart = new uPlot(optionsOf(props, element, setPointed), [], element);
    plot.current = chart;
    const sizes = new ResizeObserver(() => chart.setSize(sizeOf(element)));
    sizes.observe(element);
    const scheme = matchMedia('(prefers-color-scheme: dark)');
    scheme.onchange = (): void => chart.redraw();
    return () => {
      scheme.onchange = null;
      sizes.disconnect();
      chart.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData([times, ...lines.map((line) => drawn(line, props))]), [times, lines]);

  const at = pointed ?? times.length - 1;
  const readingOf = ({ values }: ChartLine): string => (values[at] == null ? '–' : format(values[at]));
  return (
    <section class="panel chart" aria-label={title}>
      <div class="pair">
        <div>
          <h2>
            {title} {pointed !== undefined && <span class="muted">at {clock(times[pointed] ?? 0)}</span>}
          </h2>
          <b class="figure">{readingOf(lines[0])}</b> <span class="muted">{lines[0].label}</span>
        </div>
        <ul class="legend">
          {lines.slice(1).map((line) => (
            <li key={line.label} class={`key ${line.tone}`}>
              <b>{readingOf(line)}</b> <span class="muted">{line.label}</span>
            </li>
          ))}
        </ul>
      </div>
      <div class="plot" ref={frame} role="img" aria-label={`${title} over time`} />
    </section>
  );
}

function drawn({ values, hidesZero }: ChartLine, { logarithmic }: ChartProps): (number | null)[] {
  return values.map((value, at) => {
    if (value === null || (hidesZero && !value && !values[at - 1] && !values[at + 1])) return null;
    return logarithmic ? Math.max(value, 1) : value;
  });
}

const sizeOf = (element: Element): { width: number; height: number } => ({
  width: element.clientWidth,
  height: element.clientHeight,
});

function optionsOf(
  { lines, format, logarithmic }: ChartProps,
  element: Element,
  onPoint: (index: number | undefined) => void,
): uPlot.Options {
  const style = getComputedStyle(element);
  // Read at each drawing, so that it follows the colour scheme.
  const colour =
    (name: string, opacity = '') =>
    (): string =>
      style.getPropertyValue(name) + opacity;
  const em = parseFloat(style.fontSize);
  const axis = { stroke: colour('--muted'), font: `${Math.round(em * 0.8)}px ${style.fontFamily}` };
  return {
    ...sizeOf(element),
    ms: 1,
    padding: [em, em * 1.1, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { size: 6 } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: {
      y: logarithmic
        ? { distr: 3, range: (_plot, _least, most) => [1, 10 ** Math.ceil(Math.log10(Math.max(most, 100)))] }
        : { range: (_plot, _least, most) => [0, Math.max(most * 1.1, 4)] },
    },
    axes: [
      {
        ...axis,
        size: em * 1.8,
        space: em * 4.5,
        incrs: TICK_MINUTES.map((minutes) => minutes * 60_000),
        grid: { show: false },
        ticks: { show: false },
        values: (_plot, ticks) => ticks.map((tick) => clock(tick, false)),
      },
      {
        ...axis,
        size: em * 3.6,
        ...(logarithmic && { splits: powersOfTen, filter: (_plot, ticks) => ticks }),
        space: em * 1.8,
        grid: { stroke: colour('--line'), width: 1 },
        ticks: { show: false },
        values: (_plot, ticks) => ticks.map((tick) => (tick === 0 ? '0' : format(tick))),
      },
    ],
    series: [
      {},
      ...lines.map(({ tone }, index) => ({
        stroke: colour(COLOURS[tone]),
        fill: index === 0 ? colour(COLOURS[tone], '22') : undefined,
        width: 1.75,
        points: { show: false, size: 4, fill: colour(COLOURS[tone]), filter: lonePoints },
      })),
    ],
  };
}

function powersOfTen(_plot: uPlot, _axis: number, _least: number, most: number): number[] {
  return Array.from({ length: Math.round(Math.log10(most)) + 1 }, (_, power) => 10 ** power);
}

/** A value between two gaps has no line, so it gets a dot. */
function lonePoints(plot: uPlot, series: number): number[] {
  const values = Array.from(plot.data[series] ?? []);
  return [...values.keys()].filter((at) => values[at] != null && (values[at - 1] ?? values[at + 1]) == null);
}
