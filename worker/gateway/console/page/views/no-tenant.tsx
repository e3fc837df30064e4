// What a user sees who may read no tenant that has a cluster. The API cannot list a user's tenants beyond those.

import type { VNode } from 'preact';
import type { Identity } from '../../../api/schemas/overview.ts';
import { usePoll } from '../api.ts';
import { Heading, Loaded, Notice } from '../parts/basics.tsx';
import { href, type Params, setParams } from '../route.ts';
import { may, useIdentity } from '../session.ts';

export function NoTenant({ params: { tenant } }: { params: Params }): VNode {
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    setParams({ tenant: new FormData(event.target as HTMLFormElement).get('tenant') as string });
  }
  return (
    <div class="narrow stack">
      <Heading
        title="Name your tenant"
        about={`${useIdentity().user} may read no tenant that has a cluster. A tenant is a namespace of the hub.`}
      />
      <form class="panel padded stack" onSubmit={submit}>
        <label>
          Tenant
          <input name="tenant" defaultValue={tenant} required spellcheck={false} autocapitalize="off" />
        </label>
        <button class="primary">Continue</button>
      </form>
      {tenant && <Rights tenant={tenant} />}
    </div>
  );
}

function Rights({ tenant }: { tenant: string }): VNode {
  return (
    <Loaded from={usePoll<Identity>('whoami', { tenant })}>
      {(identity) =>
        may(identity, 'get', tenant) ? (
          <Notice tone="good" title={`${tenant} has no cluster yet.`}>
            {may(identity, 'create', tenant) && <a href={href('add', { tenant })}>Add a cluster</a>}
          </Notice>
        ) : (
          <Notice tone="warn" title={`You may not read ${tenant}.`}>
            Ask the hub's operator for a Role there with <code>get</code> on{' '}
            <code>clusters.api.longshore.dev</code>, as <code>longshore tenant add</code> makes.
          </Notice>
        )
      }
    </Loaded>
  );
}
