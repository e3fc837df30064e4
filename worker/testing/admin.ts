// The administrator's client of a sandbox, with which a test or `dev` reads and writes any object.
import { connectCluster } from '../../infra/kube/connect.ts';
import type { ApiRequest, KubeClient, KubeObject, ResourceType, Stored } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { servedResources } from '../../infra/sandbox/discovery.ts';
import { liveSource } from '../reconcile/reader.ts';
import { CustomResourceDefinition } from '../sdk/builtin.ts';
import type { ListOptions, MergePatch } from '../sdk/context.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';

const FIELD_MANAGER = 'sandbox-admin';
const SERVED_LIMIT_MS = 30_000;
const SERVED_POLL_MS = 25;

/** Reads and writes as the cluster's administrator. A namespace defaults to `default`. A refusal is an `ApiError`. */
export interface Admin {
  /** Creates or updates by forced server-side apply. A CRD is served by the time this resolves. */
  apply<T extends KubeObject>(this: void, object: T, options?: { dryRun?: boolean }): Promise<Stored<T>>;
  /** One object, or undefined. */
  get<T extends KubeObject>(
    this: void,
    kind: Kind<T>,
    key: string | ObjectKey,
  ): Promise<Stored<T> | undefined>;
  /** The objects of a kind. Default: in every namespace. */
  list<T extends KubeObject>(
    this: void,
    kind: Kind<T>,
    options?: Omit<ListOptions, 'live'>,
  ): Promise<Stored<T>[]>;
  /** Sends a JSON merge patch. With `{ subresource: 'status' }`, it plays the part of another controller. */
  patch<T extends KubeObject>(
    this: void,
    kind: Kind<T>,
    key: string | ObjectKey,
    patch: NoInfer<MergePatch<T>>,
    options?: { subresource?: string },
  ): Promise<Stored<T>>;
  /** Asks for deletion, of the children too. It does not wait for finalizers, and fails with 404 for a wrong name. */
  delete(this: void, kind: Kind, key: string | ObjectKey): Promise<void>;
}

/** The part of a control plane that is plain JSON, and so can be sent to another process. */
export type PlaneAccess = Pick<
  ControlPlane,
  'directory' | 'server' | 'caFile' | 'adminToken' | 'kubeconfig' | 'kubectl' | 'auditLog'
>;

/** The administrator, and the client that it uses, which the caller closes. */
export interface AdminConnection {
  admin: Admin;
  client: KubeClient;
  plane: PlaneAccess;
}

export async function connectAdmin(plane: PlaneAccess): Promise<AdminConnection> {
  const client = await connectCluster({ kubeconfig: plane.kubeconfig, userAgent: FIELD_MANAGER });
  return { admin: createAdmin(client, plane), client, plane };
}

export function isCrd(object: KubeObject): object is CustomResourceDefinition {
  return (
    object.kind === CustomResourceDefinition.kind && object.apiVersion === CustomResourceDefinition.apiVersion
  );
}

function createAdmin(client: KubeClient, plane: PlaneAccess): Admin {
  const live = liveSource({ name: client.name, client, namespaces: undefined });
  const types = new Map<string, ResourceType>();

  async function typeOf({ apiVersion, kind }: KubeObject): Promise<ResourceType> {
    const id = `${apiVersion} ${kind}`;
    const type = types.get(id) ?? (await discover(plane, apiVersion, kind));
    if (!type) {
      throw new Error(
        `The sandbox does not serve ${kind} in ${apiVersion}. ` +
          "Load a controller that declares the resource, or apply its CRD if the kind is someone else's",
      );
    }
    types.set(id, type);
    return type;
  }

  function locate(type: ResourceType, key: string | ObjectKey): ObjectKey & Pick<ApiRequest, 'type'> {
    const { name, namespace = 'default' } = typeof key === 'string' ? { name: key } : key;
    return { type, name, namespace: type.namespaced ? namespace : undefined };
  }

  return {
    async apply<T extends KubeObject>(object: T, { dryRun = false } = {}) {
      if (!object?.apiVersion || !object.kind || !object.metadata?.name) {
        throw new TypeError(
          'An object to apply needs apiVersion, kind and metadata.name: build it with Kind.of()',
        );
      }
      const target = locate(await typeOf(object), object.metadata);
      // An object that was read carries these, and the server would refuse them or take them as preconditions.
      const { managedFields, resourceVersion, uid, ...metadata } = object.metadata;
      const stored = await client.request<Stored<T>>({
        ...target,
        method: 'PATCH',
        patchType: 'apply',
        query: { fieldManager: FIELD_MANAGER, force: 'true', dryRun: dryRun ? 'All' : undefined },
        body: { ...object, metadata: { ...metadata, namespace: target.namespace } },
      });
      if (isCrd(object) && !dryRun) await waitUntilServed(client, plane, object);
      return stored;
    },
    get: async <T extends KubeObject>(kind: Kind<T>, key: string | ObjectKey) =>
      (await live.get(kind, locate(kind, key))) as Stored<T> | undefined,
    list: async <T extends KubeObject>(kind: Kind<T>, { namespace, selector }: ListOptions = {}) =>
      (await live.list({
        kind,
        namespace: kind.namespaced ? namespace : undefined,
        selector,
      })) as Stored<T>[],
    patch: async (kind, key, body, { subresource } = {}) =>
      client.request({
        ...locate(kind, key),
        method: 'PATCH',
        patchType: 'merge',
        subresource,
        query: { fieldManager: FIELD_MANAGER, fieldValidation: 'Strict' },
        body,
      }),
    async delete(kind, key) {
      // Without a policy, a Job would leave its Pods behind.
      await client.request({
        ...locate(kind, key),
        method: 'DELETE',
        query: { propagationPolicy: 'Background' },
      });
    },
  };
}

async function discover(
  plane: PlaneAccess,
  apiVersion: string,
  kind: string,
): Promise<ResourceType | undefined> {
  const resources = await servedResources({ ...plane, token: plane.adminToken }, apiVersion);
  const found = resources.find((resource) => resource.kind === kind);
  const [version = '', group = ''] = apiVersion.split('/').reverse();
  return found && { group, version, kind, plural: found.name, namespaced: found.namespaced };
}

async function waitUntilServed(
  client: KubeClient,
  plane: PlaneAccess,
  { metadata, spec }: CustomResourceDefinition,
): Promise<void> {
  const deadline = performance.now() + SERVED_LIMIT_MS;
  const type = CustomResourceDefinition;
  for (const { name: version } of spec.versions.filter(({ served }) => served)) {
    while (!(await discover(plane, `${spec.group}/${version}`, spec.names.kind))) {
      const { status } = await client.request<CustomResourceDefinition>({
        method: 'GET',
        type,
        name: metadata.name,
      });
      const clash = status?.conditions?.find(
        ({ type, status }) => type === 'NamesAccepted' && status === 'False',
      );
      if (clash || performance.now() > deadline) {
        throw new Error(
          `The CRD ${metadata.name} is not served: ${clash?.message ?? 'it was not established in time'}`,
        );
      }
      await pause(SERVED_POLL_MS);
    }
  }
}
