// The benchmark's workload on @kubernetes/client-node's informer and API classes. It sends the writes that peer/main.go
// sends, and is tuned in the same ways. The library has no leader election, so only one may run.
import { createServer } from 'node:http';
import { Agent, type RequestOptions } from 'node:https';
import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import {
  ApiException,
  CoreV1Api,
  createConfiguration,
  CustomObjectsApi,
  KubeConfig,
  type KubernetesListObject,
  type KubernetesObject,
  makeInformer,
  type RequestContext,
  ServerConfiguration,
  type V1Condition,
  type V1ObjectMeta,
} from '@kubernetes/client-node';
import { WorkQueue } from './work-queue.ts';

const WIDGETS = { group: 'bench.longshore.dev', version: 'v1', plural: 'widgets' };
const WIDGET = { apiVersion: `${WIDGETS.group}/${WIDGETS.version}`, kind: 'Widget' };
/** As client-go's. */
const PAGE_SIZE = 500;

interface Widget extends KubernetesObject {
  metadata: V1ObjectMeta & { namespace: string; name: string; uid: string };
  spec: { text: string };
  status?: { configMap?: string; observedGeneration?: number; conditions?: V1Condition[] };
}

const text = { type: 'string' } as const;
const { values: flags } = parseArgs({
  options: { kubeconfig: text, listen: text, concurrency: text, wait: text },
});
const waitMs = Number(flags.wait);

const kubeconfig = new KubeConfig();
kubeconfig.loadFromFile(flags.kubeconfig!);

// A client from `makeApiClient` makes a TLS handshake for each request. A middleware can give it a lasting agent.
const tls: RequestOptions = {};
await kubeconfig.applyToHTTPSOptions(tls);
const agent = new Agent({ keepAlive: true, ca: tls.ca, cert: tls.cert, key: tls.key });
async function reuseConnections(request: RequestContext): Promise<RequestContext> {
  request.setAgent(agent);
  return request;
}
const configuration = createConfiguration({
  baseServer: new ServerConfiguration(kubeconfig.getCurrentCluster()!.server, {}),
  authMethods: { default: kubeconfig },
  promiseMiddleware: [{ pre: reuseConnections, post: async (response) => response }],
});
const core = new CoreV1Api(configuration);
const custom = new CustomObjectsApi(configuration);

function dropManagedFields({ metadata }: KubernetesObject): void {
  metadata!.managedFields = undefined;
}

/** An informer that lists in pages, caches no `managedFields`, and starts again after an error. */
function informerOf<T extends KubernetesObject>(
  path: string,
  listPage: (page: { limit: number; _continue?: string }) => Promise<KubernetesListObject<T>>,
) {
  const informer = makeInformer<T>(kubeconfig, path, async () => {
    const items: T[] = [];
    for (let next: string | undefined; ;) {
      const page = await listPage({ limit: PAGE_SIZE, _continue: next });
      page.items.forEach(dropManagedFields);
      items.push(...page.items);
      // Only the typed clients rename the field.
      next = page.metadata?._continue ?? (page.metadata as { continue?: string }).continue;
      if (!next) return { ...page, items };
    }
  });
  informer.on('change', dropManagedFields);
  informer.on('error', (error) => {
    console.error(error);
    setTimeout(() => void informer.start(), 1000);
  });
  return informer;
}

const widgets = informerOf<Widget>(`/apis/${WIDGET.apiVersion}/${WIDGETS.plural}`, (page) =>
  custom.listCustomObjectForAllNamespaces({ ...WIDGETS, ...page }),
);
const children = informerOf('/api/v1/configmaps', (page) => core.listConfigMapForAllNamespaces(page));

const keyOf = ({ metadata }: Widget): string => `${metadata.namespace}/${metadata.name}`;
const ownerOf = ({ metadata }: KubernetesObject) => metadata?.ownerReferences?.find((one) => one.controller);
const isObserved = ({ metadata, status }: Widget): boolean =>
  status?.observedGeneration === metadata.generation;

async function ensureChild({ metadata: { namespace, name, uid }, spec }: Widget): Promise<void> {
  const [current, data] = [children.get(name, namespace), { text: spec.text }];
  if (!current) {
    const ownerReferences = [{ ...WIDGET, name, uid, controller: true, blockOwnerDeletion: true }];
    await core.createNamespacedConfigMap({ namespace, body: { metadata: { name, ownerReferences }, data } });
  } else if (ownerOf(current)?.uid !== uid) {
    throw new Error(`The ConfigMap ${namespace}/${name} has another controller`);
  } else if (!isDeepStrictEqual(current.data, data)) {
    const body = Object.assign(structuredClone(current), { data });
    // A watch gives the time as text, which the client cannot serialise. The API server keeps its own.
    body.metadata!.creationTimestamp = undefined;
    await core.replaceNamespacedConfigMap({ namespace, name, body });
  }
}

async function markReady(widget: Widget): Promise<void> {
  const { namespace, name, generation: observedGeneration } = widget.metadata;
  const ready = widget.status?.conditions?.find(({ type, status }) => type === 'Ready' && status === 'True');
  if (ready && isObserved(widget) && widget.status?.configMap === name) return;
  const lastTransitionTime = ready?.lastTransitionTime ?? new Date().toISOString().replace(/\.\d+/, '');
  const conditions = [
    {
      type: 'Ready',
      status: 'True',
      reason: 'Reconciled',
      message: '',
      observedGeneration,
      lastTransitionTime,
    },
  ];
  const body = { ...widget, status: { configMap: name, observedGeneration, conditions } };
  await custom.replaceNamespacedCustomObjectStatus({ ...WIDGETS, namespace, name, body });
}

async function reconcile(key: string): Promise<void> {
  const [namespace, name] = key.split('/');
  const widget = widgets.get(name!, namespace);
  if (!widget || widget.metadata.deletionTimestamp) return;
  try {
    if (waitMs > 0) await delay(waitMs);
    await ensureChild(widget);
    await markReady(widget);
  } catch (error) {
    // A conflict only means that the cache is behind our own write.
    if (!(error instanceof ApiException && error.code === 409)) console.error(key, error);
    throw error;
  }
}

const queue = new WorkQueue(reconcile);
let isSynced = false;

function enqueueOwner(child: KubernetesObject): void {
  const owner = ownerOf(child);
  if (owner?.kind === WIDGET.kind) queue.add(`${child.metadata!.namespace}/${owner.name}`);
}

widgets.on('add', (widget) => queue.add(keyOf(widget), !isSynced && isObserved(widget) ? 'low' : undefined));
// A handler is not given the old object, so the status stands in for a generation predicate.
widgets.on('update', (widget) => isObserved(widget) || queue.add(keyOf(widget)));
// Only this controller creates children, and every widget is reconciled at start.
children.on('update', enqueueOwner);
children.on('delete', enqueueOwner);
process.on('SIGUSR2', () => widgets.list().forEach((widget) => queue.add(keyOf(widget), 'low')));

const { hostname, port } = new URL(`http://${flags.listen}`);
createServer((_request, response) =>
  response.end(
    `synced ${Number(isSynced)}\nreconciles_total ${queue.finished}\nunfinished ${queue.unfinished}\n`,
  ),
).listen(Number(port), hostname);

await Promise.all([widgets.start(), children.start()]);
isSynced = true;
queue.start(Number(flags.concurrency));
