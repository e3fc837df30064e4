import { defineResource, TerminalError, z } from 'longshore';

/** Two versions, with every kind of webhook. Some hosts make `validate` misbehave. */
export function backendIn(group: string, failurePolicy: 'Fail' | 'Ignore' = 'Fail') {
  return defineResource({
    group,
    version: 'v1',
    kind: 'Backend',
    spec: z.object({ host: z.string(), port: z.int32(), owner: z.string().optional() }),
    status: z.object({ note: z.string() }),
    admission: { failurePolicy, timeout: 2000 },
    mutate(backend, ctx) {
      backend.spec.owner ??= ctx.old?.spec.owner ?? ctx.user.username;
    },
    async validate({ spec }, ctx) {
      if (spec.host === 'throws') throw new Error('a bug');
      if (spec.host === 'terminal') throw new TerminalError('never this host');
      if (spec.host === 'hangs') await new Promise(() => {});
      if (spec.host === 'slow') {
        ctx.log.info('Validating slowly');
        await new Promise((resolve) => setTimeout(resolve, 1000));
      }
      if (spec.port === 80) ctx.warn(`port 80 is not\nencrypted${ctx.dryRun ? ' (dry run)' : ''}`);
      if (spec.port < 1) return [{ field: 'spec.port', message: 'must be positive' }];
      if (ctx.old && ctx.old.spec.owner !== spec.owner)
        return [{ field: 'spec.owner', message: `was ${ctx.old.spec.owner}` }];
    },
  }).withVersion({
    version: 'v1beta1',
    spec: z.object({ address: z.string(), owner: z.string().optional() }),
    status: z.object({ note: z.string() }),
    convert: {
      toStorage({ spec: { address, owner } }) {
        if (address === 'unconvertible') throw new Error('no port');
        const [host = '', port = '0'] = address.split(':');
        return { spec: { host, port: Number(port), owner } };
      },
      fromStorage: ({ spec: { host, port, owner } }) => ({ spec: { address: `${host}:${port}`, owner } }),
    },
  });
}

export const Backend = backendIn('webhooks.example.com');

export default Backend;
