// How the parts of a live fleet follow the hub.

import { Informer, type Transform } from '../../infra/kube/informer.ts';
import type { Collection, KubeClient } from '../../infra/kube/types.ts';
import type { Logger } from '../../infra/telemetry/log.ts';

/** What the parts of a live fleet share. */
export interface Following {
  hub: KubeClient;
  log: Logger;
  signal: AbortSignal;
  changed: () => void;
}

export function hubInformer<T>(
  { hub, log, signal, changed }: Following,
  collection: Collection,
  transform: Transform<T>,
): Informer<T> {
  const { type, namespace } = collection;
  const title = `the hub's ${type.plural}${namespace ? ` in ${namespace}` : ''}`;
  return new Informer({
    client: hub,
    collection: { ...collection, signal },
    title,
    transform,
    onChange: changed,
    onOutage(problem) {
      if (problem) log.warn({ problem }, 'The fleet stays as it was last known');
      else log.info(`Following ${title} again`);
    },
  });
}
