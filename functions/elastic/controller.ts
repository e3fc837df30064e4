// The controller of an Elasticsearch: what it watches and may write. reconcile.ts has its run.
import {
  allowing,
  defineController,
  defineIndex,
  type ObjectKey,
  on,
  PersistentVolumeClaim,
  Pod,
  Secret,
  Service,
  servicePermissions,
  StatefulSet,
  type Stored,
} from 'longshore';
import { OurBudget, OurClaim, OurConfigMap, OurPod, OurService, OurSet } from './kinds.ts';
import { CLUSTER_LABEL, CONTROLLER } from './names.ts';
import { finalize, reconcile } from './reconcile.ts';
import { Elasticsearch } from './resource.ts';
import { userIndexes, userWatches } from './users.ts';

const bySecret = defineIndex(Elasticsearch, 'secret', ({ spec: { http, auth, secureSettings } }) =>
  [http?.tls?.certificate, auth?.fileRealm, auth?.roles, secureSettings]
    .flat()
    .flatMap((source) => source?.secretName ?? []),
);

function clusterOf({ metadata: { labels, namespace } }: Stored): ObjectKey[] {
  const name = labels?.[CLUSTER_LABEL];
  return name ? [{ name, namespace }] : [];
}

export const elasticsearchController = defineController({
  name: CONTROLLER,
  for: allowing(Elasticsearch, 'patch', 'status'),
  owns: [OurSet, OurService, OurConfigMap, OurBudget, Secret],
  watches: [
    on(OurPod, { map: clusterOf }),
    on(OurClaim, { map: clusterOf }),
    on(Secret, {
      async map({ metadata: { name, namespace } }, mirror) {
        const readers = await mirror.find(bySecret, name, { namespace });
        return readers.map(({ metadata }) => ({ name: metadata.name, namespace }));
      },
    }),
    ...userWatches,
  ],
  indexes: [bySecret, ...userIndexes],
  readsLive: [StatefulSet, Pod, PersistentVolumeClaim, Service],
  writesLive: [allowing(Pod, 'delete'), allowing(PersistentVolumeClaim, 'patch', 'delete')],
  permissions: servicePermissions(),
  reconcile,
  finalize,
});
