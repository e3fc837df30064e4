// What the table shows, and the targets that it is judged by.

/** Gives the median of one of the row's series. */
export type Lookup = (name: string) => number;

export interface Target {
  text: string;
  value(get: Lookup): number;
  holds(value: number): boolean;
  unit: string;
}

export interface Line {
  row: string;
  label: string;
  /** The series after each side's name. */
  metric: string;
  /** Whose series fill the columns, if not `SIDES`. */
  sources?: string[];
  /** Which way is better, where Longshore and the peer can be compared. */
  better?: 'higher' | 'lower';
  target?: Target;
  /** Its title in the plot, if it is there. */
  plot?: string;
}

export const SIDES = ['longshore', 'peer', 'client-node'];

const ours = (metric: string) => (get: Lookup) => get(`longshore.${metric}`);
const ratio = (one: string, other: string) => (get: Lookup) => get(one) / get(other);
const ofPeer = (metric: string) => ratio(`longshore.${metric}`, `peer.${metric}`);

function atLeast(limit: number, unit: string, what: string, value: Target['value']): Target {
  return { text: `At least ${limit}${unit} ${what}`.trim(), unit, value, holds: (given) => given >= limit };
}

function atMost(limit: number, unit: string, what: string, value: Target['value']): Target {
  return { text: `At most ${limit}${unit} ${what}`.trim(), unit, value, holds: (given) => given <= limit };
}

function under(limit: number, unit: string, what: string, value: Target['value']): Target {
  return { text: `Under ${limit}${unit} ${what}`.trim(), unit, value, holds: (given) => given < limit };
}

const within = (limit: number, metric: string): Target => atMost(limit, '×', 'the peer', ofPeer(metric));

const none = (metric: string): Target => ({ ...atMost(0, '', '', ours(metric)), text: 'None' });

const memoryOf = (role: string, title: string): Omit<Line, 'row'>[] => [
  {
    label: `${title}'s peak memory at 10,000 objects, MB`,
    metric: `small.${role}`,
    target: under(150, ' MB', '', ours(`small.${role}`)),
  },
  {
    label: `${title}'s peak memory at 100,000 objects, MB`,
    metric: `large.${role}`,
    target: under(150, ' MB', '', ours(`large.${role}`)),
  },
  {
    label: `${title}'s growth from 10,000 to 100,000`,
    metric: '',
    target: atMost(1.25, '×', '', ratio(`longshore.large.${role}`, `longshore.small.${role}`)),
  },
];

const BY_ROW: Record<string, Omit<Line, 'row'>[]> = {
  converge: [
    {
      label: 'Converging 5,000 new objects, a second',
      metric: 'rate',
      better: 'higher',
      target: atLeast(0.85, '×', 'the peer', ofPeer('rate')),
      plot: 'New objects converged a second',
    },
    {
      label: "The ceiling: each side's writes sent directly, objects a second",
      metric: 'rate',
      sources: ['apply', 'create'],
      target: atLeast(80, '%', 'of it', (get) => (100 * get('longshore.rate')) / get('apply.rate')),
    },
    {
      label: 'CPU of all processes for a new object, ms',
      metric: 'cpu.own',
      better: 'lower',
      target: within(2, 'cpu.own'),
    },
  ],
  latency: [
    ...['p50', 'p99'].map((metric) => ({
      label: `Change sent to child written, ${metric}, ms`,
      metric,
      better: 'lower' as const,
      target: within(1.5, metric),
      plot: `Change to child, ${metric}, ms`,
    })),
    {
      label: 'Change stored to child written, p50, ms',
      metric: 'storedP50',
      better: 'lower',
      target: within(1.4, 'storedP50'),
    },
  ],
  'round-trips': [
    { label: 'What 20 ms of latency to Redis adds to a change, ms', metric: 'addedMs' },
    {
      label: "Redis round trips before a change's write leaves",
      metric: 'count',
      target: atMost(3, '', '', ours('count')),
    },
  ],
  distant: [
    {
      label: 'With 2 ms to Redis and 10 ms to the API server: new objects a second',
      metric: 'rate',
      better: 'higher',
    },
    {
      label: 'With those delays: change stored to child written, p50, ms',
      metric: 'storedP50',
      better: 'lower',
    },
  ],
  scaling: [
    { label: 'Reconciles that wait 100 ms, 1 process, objects a second', metric: 'one', better: 'higher' },
    {
      label: 'Reconciles that wait 100 ms, 4 processes, objects a second',
      metric: 'four',
      better: 'higher',
      target: atLeast(3.6, '×', 'one process', ours('gain')),
      plot: 'Slow objects a second, 4 processes',
    },
    { label: "The machine's CPU in use with those 4 processes, %", metric: 'busy' },
    {
      label: 'The same, one run at a time in each process: 4 processes over 1',
      metric: 'single.gain',
    },
    { label: "The machine's CPU in use then, %", metric: 'single.busy' },
  ],
  failover: [
    {
      label:
        'SIGKILL of the watcher or leader to a change served, s (the peer has its default Lease of 15 s)',
      metric: 'seconds',
      better: 'lower',
      target: atLeast(50, '×', 'sooner', ratio('peer.seconds', 'longshore.seconds')),
      plot: 'Failover after SIGKILL, s',
    },
    {
      label: 'That failover, when the peer has a Lease of 2 s',
      metric: 'seconds',
      sources: ['longshore', 'short-lease'],
      better: 'lower',
    },
  ],
  restart: [
    {
      label: 'Restart over 50,000 objects to a change served, s',
      metric: 'seconds',
      better: 'lower',
      target: under(1, '×', 'the peer', ofPeer('seconds')),
      plot: 'Restart over 50,000 objects, s',
    },
    { label: 'Full lists after a restart', metric: 'lists', target: none('lists') },
    {
      label: 'Unchanged objects reconciled after a restart',
      metric: 'reconciles',
      better: 'lower',
      target: none('reconciles'),
    },
  ],
  resync: [
    { label: 'Change to child among 50,000 idle objects, p99, ms', metric: 'idleP99', better: 'lower' },
    {
      label: 'Change to child during their resync, p99, ms',
      metric: 'p99',
      better: 'lower',
      target: atMost(3, '×', 'idle', ratio('longshore.p99', 'longshore.idleP99')),
      plot: 'Change to child in a resync, p99, ms',
    },
    {
      label: 'One resync of 50,000 objects, s',
      metric: 'seconds',
      better: 'lower',
      target: within(5, 'seconds'),
    },
  ],
  requests: [
    {
      label: 'API reads while adding, changing and resyncing',
      metric: 'reads',
      better: 'lower',
      target: none('reads'),
    },
    { label: 'API writes once converged', metric: 'writes', better: 'lower', target: none('writes') },
    { label: 'Lease writes in that time', metric: 'leases', better: 'lower' },
  ],
  idle: [
    {
      label: 'Idle CPU of all processes, ms a second',
      metric: 'cpu.own',
      better: 'lower',
      target: atMost(15, '', '', ours('cpu.own')),
    },
    {
      label: 'Idle Redis commands a second, with those inside scripts',
      metric: 'commands',
      target: atMost(60, '', '', ours('commands')),
    },
  ],
  memory: [
    ...memoryOf('watcher', 'Watcher'),
    ...memoryOf('worker', 'Worker'),
    { label: 'Peak memory of all processes at 10,000 objects, MB', metric: 'small.total', better: 'lower' },
    {
      label: 'Peak memory at 10,000 objects as `longshore run` with its Redis, MB',
      metric: 'small.total',
      sources: ['combined', 'peer', 'client-node'],
      better: 'lower',
      target: atMost(1.5, '×', 'the peer', ratio('combined.small.total', 'peer.small.total')),
    },
    {
      label: 'Peak memory of all processes at 100,000 objects, MB',
      metric: 'large.total',
      better: 'lower',
      plot: 'Memory at 100,000 objects, Redis too, MB',
    },
    {
      label: "Redis's data as a multiple of the objects' JSON",
      metric: 'large.ofJson',
      target: atMost(1.5, '×', '', ours('large.ofJson')),
    },
    { label: "Redis's data as a multiple of that JSON without `managedFields`", metric: 'large.ofBareJson' },
    {
      label: 'First start over 100,000 objects until idle, s',
      metric: 'large.seconds',
      better: 'lower',
      target: within(2, 'large.seconds'),
    },
  ],
  'cold-start': [
    {
      label: 'Cold start of a worker to its first status written, s',
      metric: 'seconds',
      better: 'lower',
      target: within(1.5, 'seconds'),
    },
  ],
  rbac: [
    { label: 'rbac: label to RoleBinding among 500 namespaces, p50, ms', metric: 'small' },
    {
      label: 'rbac: label to RoleBinding among 5,000 namespaces, p50, ms',
      metric: 'large',
      target: atMost(2, '×', 'that among 500', ratio('longshore.large', 'longshore.small')),
    },
  ],
};

export const LINES: Line[] = Object.entries(BY_ROW).flatMap(([row, lines]) =>
  lines.map((line) => ({ row, ...line })),
);
