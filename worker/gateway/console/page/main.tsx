// The page's entry point: the sign-in form, and the bar and notices that surround every view.

import 'uplot/dist/uPlot.min.css';
import './styles/base.css';
import './styles/layout.css';
import './styles/parts.css';
import './styles/tables.css';
import './styles/overview.css';
import './styles/timeline.css';
import './styles/findings.css';
import { render, type VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef } from 'preact/hooks';
import type { Identity, Summary } from '../../api/schemas/overview.ts';
import { call, type Polled, usePoll } from './api.ts';
import { clock, rough } from './format.ts';
import { useValue } from './observable.ts';
import { Action, attempt, Outcome, Question } from './parts/action.tsx';
import { Badge, Empty, Loaded, Notice } from './parts/basics.tsx';
import { followAddress, go, href, ownAddress, route, scrolled, type View } from './route.ts';
import { isToken, NOT_A_TOKEN, session, SignedIn, signIn, signOut, useIdentity } from './session.ts';
import { add } from './views/add.tsx';
import { cluster } from './views/cluster.tsx';
import { findings } from './views/findings.tsx';
import { fleet } from './views/fleet.tsx';
import { candidate, functions } from './views/functions.tsx';
import { NoTenant } from './views/no-tenant.tsx';
import { object } from './views/object.tsx';
import { occurrences } from './views/occurrences.tsx';
import { failing, problems } from './views/problems.tsx';
import { search, SearchBox } from './views/search.tsx';
import { subject } from './views/subject.tsx';
import { workers } from './views/workers.tsx';

function SignIn({ refusal }: { refusal: string | undefined }): VNode {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus(), []);
  function submit(event: Event): void {
    event.preventDefault();
    signIn(input.current!.value);
  }
  return (
    <main class="sign-in">
      <h1 class="brand">
        <img src="icon.svg" alt="" />
        Longshore
      </h1>
      <form class="panel padded stack" onSubmit={submit}>
        {refusal && (
          <div role="alert">
            <Notice tone="bad">{refusal}</Notice>
          </div>
        )}
        <label>
          Token
          <input ref={input} type="password" autocomplete="off" required />
        </label>
        <button class="primary">Sign in</button>
      </form>
      <p class="muted">
        An administrator's token is the gateway's <code>LONGSHORE_API_TOKEN</code>. A tenant's comes from the
        hub, as with <code>kubectl create token</code>. It is kept for this tab only.
      </p>
    </main>
  );
}

const TABS: View[] = [fleet, problems, findings, functions, workers];
const VIEWS: View[] = [...TABS, add, cluster, failing, object, search, occurrences, subject, candidate];

/** What surrounds every view. */
function Shell(): VNode {
  const { path, params, visit, owner } = useValue(route);
  const summary = usePoll<Summary>('summary');
  const identity = useIdentity();
  const view = VIEWS.find((it) => it.path === path && (it.exists?.(identity) ?? true));
  const main = useRef<HTMLElement>(null);
  const hasTenant = identity.administrator || identity.tenants.length > 0;
  const Page = hasTenant || view === add ? (view?.Page ?? NoPage) : NoTenant;

  useLayoutEffect(() => ownAddress(identity.user), [visit]);
  useLayoutEffect(() => {
    // Typing in the search box opens its view, and must go on.
    if (!(view === search && document.activeElement?.matches('.search')))
      main.current?.focus({ preventScroll: true });
    scrollTo(0, scrolled.get(visit) ?? 0);
  }, [visit]);
  const title = [params.name ?? params.id ?? params.cluster, view?.title, 'Longshore']
    .filter(Boolean)
    .join(' · ');
  useEffect(() => {
    document.title = title;
    return () => void (document.title = 'Longshore');
  }, [title]);

  return (
    <>
      <Bar current={view} summary={summary} />
      <div class="outage" role="alert">
        <Outage {...summary} />
      </div>
      <main ref={main} key={visit} tabIndex={-1} class={summary.error?.isTransient ? 'stale' : undefined}>
        {(owner ?? identity.user) === identity.user && <Page params={params} />}
      </main>
      <Question />
      <Outcome />
    </>
  );
}

function NoPage(): VNode {
  return (
    <Empty title="There is no such page">
      Go to <a href={href('')}>the fleet</a>.
    </Empty>
  );
}

function Bar({ current, summary }: { current: View | undefined; summary: Polled<Summary> }): VNode {
  const identity = useIdentity();
  const isDown = summary.error?.isTransient || summary.data?.redisProblem;
  const ageSeconds = Math.round((summary.data?.ageMs ?? 0) / 1000);
  const freshness = isDown ? 'Not live' : ageSeconds > 5 ? `${ageSeconds} s old` : 'Live';
  return (
    <header class="bar">
      <a class="brand" href={href('')} title={`Longshore ${identity.version}`}>
        <img src="icon.svg" alt="" />
        <span class="wide-only">Longshore</span>
      </a>
      <nav aria-label="Views">
        {TABS.filter((tab) => tab.exists?.(identity) ?? true).map((tab) => {
          const isCurrent = tab.path === (current?.under ?? current?.path);
          const alerts = summary.data && tab.alerts?.(summary.data);
          return (
            <a key={tab.path} href={href(tab.path)} aria-current={isCurrent ? 'page' : undefined}>
              {tab.title} {alerts ? <Badge tone="bad">{rough(alerts)}</Badge> : null}
            </a>
          );
        })}
      </nav>
      <SearchBox />
      <div class="account">
        <span class={isDown ? 'dot bad' : 'dot good wide-only'}>{freshness}</span>
        <span class="user wide-only" title={identity.user}>
          {identity.user}
        </span>
        <Action doing="sign out" run={() => leave(identity)}>
          Sign out
        </Action>
      </div>
    </header>
  );
}

function Outage({ data, error, readAt }: Polled<Summary>): VNode | null {
  if (error?.isTransient) {
    return (
      <Notice tone="bad" title={error.status ? 'The API cannot be read.' : 'The API is away.'}>
        {error.message} {readAt && `What is shown dates from ${clock(readAt)}.`} Trying again.
      </Notice>
    );
  }
  if (data?.clusters && (data.watchers === 0 || data.workers === 0)) {
    return (
      <Notice tone="warn" title={`No ${data.watchers === 0 ? 'watcher' : 'worker'} is running.`}>
        Changes wait until one starts.
      </Notice>
    );
  }
  if (!data?.redisProblem) return null;
  return (
    <Notice tone="bad" title="Redis is away.">
      Health, queues and runs are unknown until it is back. <span class="muted">{data.redisProblem}</span>
    </Notice>
  );
}

/** A link's token replaces a session only once the API has accepted it. */
async function signInByLink(token: string): Promise<undefined> {
  if (token === session.value.token) return;
  if (session.value.token) {
    if (!isToken(token)) throw new Error(NOT_A_TOKEN);
    await call('GET', 'whoami', undefined, token);
  }
  ownAddress(undefined);
  signIn(token);
}

async function leave({ administrator }: Identity): Promise<undefined> {
  // Signing out must work while the API is down. The cookie then expires by itself.
  const closing = administrator && call('DELETE', 'board-session').catch(() => undefined);
  signOut();
  go('');
  await closing;
}

const IDENTITY_EVERY_MS = 15_000;

function App(): VNode {
  const current = useValue(session);
  // A new key discards the components' state, so that one user sees nothing of the one before.
  return current.token ? <Console key={current} /> : <SignIn refusal={current.refusal} />;
}

function Console(): VNode {
  const identity = usePoll<Identity>('whoami', {}, IDENTITY_EVERY_MS);
  if (!identity.data) {
    return (
      <main class="sign-in">
        <Loaded from={identity}>{() => null}</Loaded>
        {identity.error && <button onClick={() => signOut()}>Use another token</button>}
      </main>
    );
  }
  return (
    <SignedIn.Provider value={identity.data}>
      <Shell />
    </SignedIn.Provider>
  );
}

followAddress((token) => void attempt("sign in with the link's token", () => signInByLink(token)));
render(<App />, document.getElementById('app')!);
