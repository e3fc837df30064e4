// One object's state and recent runs, and the form that looks it up.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { KeyReport, Run } from '../../../api/schemas/keys.ts';
import { clusterPath, usePoll } from '../api.ts';
import { clock, count, duration, objectName, plural } from '../format.ts';
import { RequeueButton } from '../parts/actions.tsx';
import { Badge, Empty, Heading, Loaded, Notice, Panel, Time, type Tone } from '../parts/basics.tsx';
import { StateBadges, statesOf } from '../parts/cluster-state.tsx';
import { ClusterLink, keyHref, keyParams, type KeyRef } from '../parts/links.tsx';
import { Picker, splitCluster, useClusterChoices, useControllers } from '../parts/pickers.tsx';
import { Table } from '../parts/table.tsx';
import type { Params, View } from '../route.ts';

/** Names an object. It starts from the address, and the first cluster and controller where that has none. */
function LookUp({ params }: { params: Params }): VNode {
  const [typed, setTyped] = useState<Params>({
    ...params,
    cluster: params.tenant && params.cluster && `${params.tenant}/${params.cluster}`,
  });
  const clusters = useClusterChoices();
  const controllers = useControllers();
  const cluster = typed.cluster || clusters[0] || '';
  const controller = typed.controller || controllers[0]?.name || '';
  const { kind, namespaced } = controllers.find(({ name }) => name === controller) ?? {};

  function submit(event: Event): void {
    event.preventDefault();
    const namespace = namespaced === false ? undefined : typed.namespace?.trim();
    location.hash = keyHref({
      ...splitCluster(cluster),
      controller,
      namespace,
      name: typed.name?.trim() ?? '',
    });
  }
  const field = (name: string, required: boolean): VNode => (
    <input
      value={typed[name] ?? ''}
      required={required}
      spellcheck={false}
      autocapitalize="off"
      aria-keyshortcuts={name === 'name' ? '/' : undefined}
      onInput={(event) => setTyped({ ...typed, [name]: event.currentTarget.value })}
    />
  );
  return (
    <form class="panel padded look-up" role="search" onSubmit={submit}>
      <label>
        Cluster
        <Picker
          label="Cluster"
          value={cluster}
          choices={clusters}
          onPick={(it) => setTyped({ ...typed, cluster: it })}
        />
      </label>
      <label>
        Controller
        <Picker
          label="Controller"
          value={controller}
          choices={controllers.map(({ name }) => name)}
          onPick={(it) => setTyped({ ...typed, controller: it })}
        />
      </label>
      {namespaced !== false && <label>Namespace{field('namespace', namespaced === true)}</label>}
      <label>
        {kind ? `${kind} name` : 'Name'}
        {field('name', true)}
      </label>
      <button class={params.name ? undefined : 'primary'}>Look up</button>
    </form>
  );
}

export function Writes({ writes, moreWrites }: Pick<Run, 'writes' | 'moreWrites'>): VNode {
  if (writes.length === 0) return <span class="muted">None</span>;
  return (
    <ul class="writes">
      {writes.map((write, index) => (
        <li key={index}>
          <span class={write.action === 'delete' ? 'tag toned bad' : 'tag'}>{write.action}</span>{' '}
          <span class="muted">{write.kind}</span> {objectName(write)}
          {write.cluster && <span class="muted"> in {write.cluster}</span>}
          {write.fields.length > 0 && <small>{write.fields.join(', ')}</small>}
        </li>
      ))}
      {moreWrites > 0 && <li class="muted">and {count(moreWrites)} more</li>}
    </ul>
  );
}

const STATES: Record<KeyReport['state'], [Tone, string]> = {
  idle: ['off', 'Idle'],
  pending: ['busy', 'Waiting its turn'],
  queued: ['busy', 'Queued'],
  running: ['busy', 'Running'],
  delayed: ['off', 'Delayed'],
};

export const object: View = { path: 'object', title: 'Why did this run?', Page };

function Page({ params }: { params: Params }): VNode {
  const { tenant, cluster, controller, namespace, name } = params;
  const key = tenant && cluster && controller && name && { tenant, cluster, controller, namespace, name };
  return (
    <>
      {!key && (
        <Heading
          title="Why did this run?"
          about="Name an object to see what set off its recent runs, and what they wrote."
        />
      )}
      <LookUp params={params} />
      {key && <Report of={key} />}
    </>
  );
}

function Report({ of }: { of: KeyRef }): VNode {
  const { controller, namespace, name } = keyParams(of);
  const reading = usePoll<KeyReport>(`${clusterPath(of)}/key`, { controller, namespace, name });
  const cluster = usePoll<Cluster>(clusterPath(of)).data;
  const kind = useControllers().find((it) => it.name === controller)?.kind;
  return (
    <Loaded from={reading}>
      {({ exists, state, nextRunAt, failure, runs }) => (
        <>
          <Heading
            title={
              <>
                <span class="muted">{kind}</span> {objectName(of)}{' '}
                <span class="badges">
                  {exists === false && <Badge tone="warn">Does not exist</Badge>}
                  {failure && <Badge tone="bad">Failing</Badge>}
                  <Badge tone={STATES[state][0]}>{STATES[state][1]}</Badge>
                </span>
              </>
            }
            about={
              <>
                Reconciled by {controller} in <ClusterLink {...of} />{' '}
                {cluster && statesOf(cluster)[0] !== 'healthy' && <StateBadges of={cluster} />}
              </>
            }
          >
            {nextRunAt && (
              <span class="muted">
                Next run <Time at={nextRunAt} />
              </span>
            )}
            <RequeueButton what={keyParams(of)} class="primary" />
          </Heading>
          {failure && (
            <Notice tone="bad" title={`${plural(failure.failures, 'failure')} in a row.`}>
              {state === 'idle' && 'It rests until it changes or is requeued.'}
              <code class="message">{failure.error}</code>
            </Notice>
          )}
          <Panel title="Recent runs">
            {runs.length > 0 ? (
              <Runs runs={runs} />
            ) : (
              <Empty title="No run is on record">
                {exists === false
                  ? 'Check its name, namespace and cluster.'
                  : 'It has not run yet, or newer runs have pushed its history out.'}
              </Empty>
            )}
          </Panel>
        </>
      )}
    </Loaded>
  );
}

function Runs({ runs }: { runs: Run[] }): VNode {
  return (
    <div class="cards">
      <Table
        rows={runs}
        keyOf={({ startedAt, worker }) => `${startedAt} ${worker}`}
        columns={[
          {
            title: 'When',
            class: 'tight',
            cell: ({ startedAt }) => (
              <>
                <Time at={startedAt} />
                <small>{clock(Date.parse(startedAt))}</small>
              </>
            ),
          },
          { title: 'Result', class: 'tight', cell: (run) => <Result {...run} /> },
          {
            title: 'Why',
            class: 'rest half',
            cell: ({ trigger, error }) => (
              <>
                <b class="message">{trigger}</b>
                {error && (
                  <code class="message clamped muted" title={error}>
                    {error}
                  </code>
                )}
              </>
            ),
          },
          {
            title: 'Writes',
            class: 'rest half',
            cell: (run) => (
              <>
                <Writes {...run} />
                {run.observed && run.writes.length > 0 && <Badge tone="calm">Not sent</Badge>}
              </>
            ),
          },
          { title: 'Worker', class: 'tight', cell: ({ worker }) => worker },
          {
            title: 'Took',
            class: 'number',
            cell: ({ durationMs, waitedMs }) => (
              <>
                {duration(durationMs)}
                <small>waited {duration(waitedMs)}</small>
              </>
            ),
          },
        ]}
      />
    </div>
  );
}

function Result({ result, error, repeats }: Run): VNode {
  return (
    <>
      <Badge tone={error !== null ? 'bad' : result === 'success' ? 'good' : 'off'}>{result}</Badge>
      {repeats > 0 && <small>{count(repeats + 1)} times</small>}
    </>
  );
}
