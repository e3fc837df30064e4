import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { FixedFleet } from '../fleet/fixed-fleet.ts';
import { memberOf } from '../fleet/members.ts';
import { catalogOf, scopesOf } from '../model/catalog.ts';
import type { Cluster, Fleet, Member } from '../model/cluster.ts';
import { runsIn } from '../model/grants.ts';
import { displayKey, keyText, parseKey } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { outlineOf } from '../model/outline.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { localCommons } from './commons.ts';
import { mapperOf } from './mapping.ts';
import { liveSource } from './object-sources.ts';
import { createReader } from './reader.ts';
import { reconcile } from './reconcile.ts';
import { takeSnapshot } from './snapshot.ts';
import { pretendedResult } from './withheld.ts';
import type { Send } from './writer.ts';

export interface PlannedChange {
  action: 'create' | 'update' | 'delete';
  controller: string;
  /** `TENANT/NAME`, for a write that the controller makes from the planned cluster to one that it is granted. */
  cluster?: string;
  before?: KubeObject;
  after?: KubeObject;
}

export interface Remark {
  controller: string;
  key: string;
  message: string;
}

export interface Plan {
  changes: PlannedChange[];
  /** The Warning Events that would be recorded. */
  warnings: Remark[];
  /** Where the plan is incomplete, because a function failed. */
  failures: Remark[];
}

interface Survey {
  cluster: Member;
  mirror: ObjectSource;
  plan: Plan;
}

/** Notes a write, and answers as the server roughly would. Status is left out: it only reports. */
function pretend({ plan }: Survey, by: Pick<PlannedChange, 'controller' | 'cluster'>): Send {
  return async (request, before) => {
    if (request.subresource) return before!;
    const result = pretendedResult(request, before);
    if (request.method === 'DELETE') {
      plan.changes.push({ action: 'delete', ...by, before });
    } else if (before) {
      plan.changes.push({ action: 'update', ...by, before, after: result });
    } else {
      const { uid, resourceVersion, ...metadata } = result.metadata;
      plan.changes.push({ action: 'create', ...by, before, after: { ...result, metadata } });
    }
    return result;
  };
}

async function keysOf({ cluster, mirror, plan }: Survey, controller: Controller): Promise<string[]> {
  const keys = new Set<string>();
  const map = mapperOf(
    controller,
    cluster,
    createReader({ controller, cluster, mirror, live: liveSource(cluster) }),
  );
  const note = (key: string, error: unknown): void =>
    void plan.failures.push({ controller: controller.name, key, message: messageOf(error) });
  async function objectsOf(kind: Kind): Promise<Stored[]> {
    const lists = scopesOf(cluster, kind).map((namespace) =>
      mirror
        .list({ kind: declaredKind(controller, kind)!, namespace })
        .catch((error: unknown) => (note(kind.plural, error), [])),
    );
    return (await Promise.all(lists)).flat();
  }

  if (controller.for) return (await objectsOf(controller.for)).map(({ metadata }) => keyText(metadata));
  for (const source of controller.watches) {
    for (const object of await objectsOf(source.kind)) {
      try {
        for (const key of await map({ source, object })) keys.add(key);
      } catch (error) {
        note(displayKey(keyText(object.metadata)), error);
      }
    }
  }
  return [...keys].sort();
}

/** Runs every key once against a snapshot of the cluster, and returns the writes instead of sending them. */
export async function plan(options: {
  controllers: Controller[];
  cluster: Cluster;
  /** Holds `cluster`, and the clusters that its controllers may be granted. Default: `cluster` alone. */
  fleet?: Fleet;
  log: Logger;
}): Promise<Plan> {
  const fleet = options.fleet ?? new FixedFleet(options.cluster);
  const cluster =
    fleet.members().find(({ client }) => client === options.cluster.client) ?? memberOf(options.cluster);
  const enabled = options.controllers.filter((controller) => runsIn(fleet, cluster, controller));
  const catalog = catalogOf(enabled.map((controller) => ({ controller, version: '' })));
  const controllers = new Map(
    options.controllers.map((controller) => [
      controller.name,
      { ...outlineOf(controller), enabled: enabled.includes(controller) },
    ]),
  );
  const mirror = await takeSnapshot(cluster, catalog);
  const survey: Survey = { cluster, mirror, plan: { changes: [], warnings: [], failures: [] } };
  const { signal } = new AbortController();
  const commons = localCommons();

  for (const controller of enabled) {
    if (controller.remote && !options.fleet) {
      const message = 'its writes to other clusters are not shown: plan with --hub or --all-contexts';
      survey.plan.warnings.push({ controller: controller.name, key: '*', message });
    }
    for (const text of await keysOf(survey, controller)) {
      const key = parseKey(text);
      const about = { controller: controller.name, key: displayKey(text) };
      const outcome = await reconcile({
        controller,
        controllers,
        cluster,
        key,
        mirror,
        signal,
        commons,
        receipts: { earlier: new Set(), kept: new Set() },
        live: (runSignal) => liveSource(cluster, runSignal),
        send: () => pretend(survey, { controller: controller.name }),
        fleet,
        sendTo: ({ ref }) =>
          pretend(survey, { controller: controller.name, cluster: `${ref.tenant}/${ref.name}` }),
        log: options.log.child(about),
        dryRun: true,
        failures: 0,
      });
      if (outcome.message !== undefined) survey.plan.failures.push({ ...about, message: outcome.message });
      for (const { type, message } of outcome.events) {
        if (type === 'Warning' && message !== outcome.message)
          survey.plan.warnings.push({ ...about, message });
      }
    }
  }
  return survey.plan;
}
