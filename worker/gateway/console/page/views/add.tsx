// The form that registers a cluster, and what to do next if it joins through an agent.

import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { RegisteredCluster } from '../../../api/schemas/clusters.ts';
import { call } from '../api.ts';
import { Action, attempt } from '../parts/action.tsx';
import { Heading, Notice, Panel, Time } from '../parts/basics.tsx';
import { go, href, type Params, type View } from '../route.ts';
import { useIdentity } from '../session.ts';

export const add: View = { path: 'add', title: 'Add a cluster', under: '', exists: ({ hub }) => hub, Page };

const AS_TYPED = { spellcheck: false, autocapitalize: 'off', autocomplete: 'off' } as const;

const wordsOf = (text = ''): string[] => text.split(/[\s,]+/).filter(Boolean);

/** The API validates it. A cluster starts observe-only, so that it goes active only by the confirmation on its page. */
function registrationOf({ tenant, name, kubeconfig, image, labels, namespaces }: Params): object {
  const pairs = wordsOf(labels).map((label): [string, string] => {
    const [, key, value] = /^([^=]+)=(.*)$/.exec(label) ?? [];
    if (!key) throw new Error(`The label ${label} is not NAME=VALUE.`);
    return [key, value!];
  });
  return {
    tenant: tenant?.trim(),
    name: name?.trim(),
    ...(kubeconfig === undefined
      ? { agent: true, crds: true, agentImage: image?.trim() || undefined }
      : { kubeconfig }),
    labels: Object.fromEntries(pairs),
    ...(wordsOf(namespaces).length > 0 && { namespaces: wordsOf(namespaces) }),
    mode: 'observe',
  };
}

function Page({ params }: { params: Params }): VNode {
  const tenants = useIdentity().tenants.filter(({ verbs }) => verbs.includes('create'));
  const [hasAgent, setAgent] = useState(false);
  const [isBusy, setBusy] = useState(false);
  const [added, setAdded] = useState<RegisteredCluster | undefined>(undefined);
  const kubeconfig = useRef<HTMLTextAreaElement>(null);
  if (added?.join) return <Join of={added} join={added.join} />;

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    if (isBusy) return;
    const typed = Object.fromEntries(
      new FormData(event.target as HTMLFormElement) as Iterable<[string, string]>,
    );
    setBusy(true);
    void attempt(`add ${typed.name}`, async () => {
      const cluster = await call<RegisteredCluster>('POST', 'clusters', registrationOf(typed));
      if (cluster.join) setAdded(cluster);
      else go('cluster', { tenant: cluster.tenant, cluster: cluster.name });
      return `Added ${cluster.name}.`;
    }).then(() => setBusy(false));
  }
  async function readFile(file: File | undefined): Promise<undefined> {
    if (file) kubeconfig.current!.value = await file.text();
  }
  return (
    <div class="narrow stack">
      <Heading
        title="Add a cluster"
        about="It starts observe-only: you see what would change before anything is written."
      />
      <form class="panel padded stack" onSubmit={submit}>
        <div class="halves">
          <label>
            Tenant
            <input
              name="tenant"
              list="tenants"
              required
              defaultValue={params.tenant ?? (tenants.length === 1 ? tenants[0]!.name : '')}
              {...AS_TYPED}
            />
          </label>
          <label>
            Name
            <input name="name" required {...AS_TYPED} />
          </label>
        </div>
        <datalist id="tenants">
          {tenants.map(({ name }) => (
            <option key={name} value={name} />
          ))}
        </datalist>
        <div class="modes" role="group" aria-label="Connection">
          <button type="button" class="busy" aria-pressed={!hasAgent} onClick={() => setAgent(false)}>
            With a kubeconfig
          </button>
          <button type="button" class="busy" aria-pressed={hasAgent} onClick={() => setAgent(true)}>
            Through an agent
          </button>
        </div>
        {hasAgent ? (
          <>
            {' '}
            <p class="muted">
              For a cluster that the hub cannot reach. You get a manifest to apply there, and its agent dials
              out to the hub.
            </p>
            <label>
              Agent's image
              <input name="image" placeholder="The gateway's default" {...AS_TYPED} />
            </label>
          </>
        ) : (
          <>
            <label>
              Kubeconfig
              <textarea ref={kubeconfig} name="kubeconfig" rows={8} required {...AS_TYPED} />
            </label>
            <input
              type="file"
              aria-label="Read it from a file"
              onChange={({ currentTarget: { files } }) =>
                void attempt('read the file', () => readFile(files?.[0]))
              }
            />
            <p class="muted">
              It must hold its own token or certificate. <code>longshore cluster add</code> makes an account
              with only the rights that the functions need.
            </p>
          </>
        )}
        <div class="halves">
          <label>
            Labels
            <input name="labels" placeholder="env=production, region=eu" {...AS_TYPED} />
          </label>
          <label>
            Namespaces
            <input name="namespaces" placeholder="All" {...AS_TYPED} />
          </label>
        </div>
        <div class="row end">
          <button class="primary" aria-disabled={isBusy}>
            Add the cluster
          </button>
        </div>
      </form>
    </div>
  );
}

function Join({ of, join }: { of: RegisteredCluster; join: NonNullable<RegisteredCluster['join']> }): VNode {
  function download(): void {
    const url = URL.createObjectURL(new Blob([join.manifest], { type: 'application/yaml' }));
    Object.assign(document.createElement('a'), { href: url, download: join.fileName }).click();
    URL.revokeObjectURL(url);
  }
  return (
    <div class="narrow stack">
      <Heading title={`Join ${of.name}`} />
      <Notice tone="warn" title="The manifest is shown only now.">
        Its join token works once, and expires <Time at={join.expiresAt} />.
      </Notice>
      {join.warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
      <Panel
        title="1. Save the manifest"
        tools={
          <>
            <Copy what="the manifest" text={join.manifest} />
            <button class="primary" onClick={download}>
              Download
            </button>
          </>
        }
      >
        <pre tabIndex={0}>{join.manifest}</pre>
      </Panel>
      <Panel title="2. Apply it in that cluster" tools={<Copy what="the command" text={join.command} />}>
        <pre>{join.command}</pre>
      </Panel>
      <div class="row end">
        <a class="button" href={href('cluster', { tenant: of.tenant, cluster: of.name })}>
          Go to the cluster
        </a>
      </div>
    </div>
  );
}

function Copy({ what, text }: Record<'what' | 'text', string>): VNode {
  async function copy(): Promise<string> {
    if (!isSecureContext) throw new Error('Browsers allow that only over HTTPS. Select the text instead.');
    await navigator.clipboard.writeText(text);
    return `Copied ${what}.`;
  }
  return (
    <Action doing={`copy ${what}`} run={copy}>
      Copy {what}
    </Action>
  );
}
