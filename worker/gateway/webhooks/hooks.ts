// The webhooks that one cluster has: what to register there, and what answers at each path.

import {
  ADMISSION_VERBS,
  type AdmissionRoute,
  admissionRoutes,
  type AdmissionScope,
} from '../../manifests/admission.ts';
import { admissionsOf, type Definition, resourcesOf } from '../../manifests/crds.ts';
import { conversionPath, converts, crdName } from '../../manifests/webhooks.ts';
import type { Member } from '../../model/cluster.ts';
import type { Resource } from '../../sdk/resource.ts';
import { admissionEndpoint } from './admission.ts';
import { conversionEndpoint } from './conversion.ts';
import type { WebhookEndpoint } from './review.ts';

/** It is costly to make, so the clusters that have the same definitions share one. */
export class Hooks {
  /** The resources and the admissions that are enabled. */
  readonly definitions: Definition[];
  /** The CRDs' names of those resources. */
  readonly crds: ReadonlySet<string>;
  /** Every loaded resource, enabled or not. */
  readonly resources: Resource[];
  readonly paths: string[];
  private readonly routes: ReadonlyMap<string, AdmissionRoute>;
  private readonly conversions: ReadonlyMap<string, WebhookEndpoint>;

  constructor(loaded: readonly Definition[], enabled = loaded) {
    const resources = resourcesOf(enabled);
    this.definitions = [...resources, ...admissionsOf(enabled)];
    this.crds = new Set(resources.map(crdName));
    this.resources = resourcesOf(loaded);
    const routes = ADMISSION_VERBS.flatMap((verb) => admissionRoutes(this.definitions, verb));
    this.routes = new Map(routes.map((route) => [route.path, route]));
    this.conversions = new Map(
      this.resources
        .filter(converts)
        .map((resource) => [conversionPath(resource), conversionEndpoint(resource)]),
    );
    this.paths = [...this.routes.keys(), ...resources.filter(converts).map(conversionPath)];
  }

  get hasAny(): boolean {
    return this.paths.length > 0;
  }

  /** Gives the endpoint at a path, if any. Its reads go to `cluster`. Each is made when it is first asked for. */
  endpointsFor(cluster: Member, scope: AdmissionScope): (path: string) => WebhookEndpoint | undefined {
    const made = new Map<string, WebhookEndpoint>();
    return (path) => {
      const route = this.routes.get(path);
      if (route && !made.has(path)) made.set(path, admissionEndpoint(route, cluster, scope));
      return made.get(path) ?? this.conversions.get(path);
    };
  }
}
