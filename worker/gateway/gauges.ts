// Computes functions' gauges from the mirror at each scrape. A controller's gauges in a cluster are served by the one
// watcher that makes its resyncs, so an object is read once, and counted once, however many processes are scraped.
import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { Semaphore } from '../../infra/primitives/limiters.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { mirrorId, type Stream, streamsOf } from '../model/catalog.ts';
import { gaugeSeriesLimit, SeriesTable } from '../model/custom-metrics.ts';
import { type LoadedController, loadedControllers } from '../model/functions.ts';
import { describeObject } from '../model/key.ts';
import type { Runtime } from '../model/runtime.ts';
import { type Sample, sampleOf } from '../model/samples.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind } from '../sdk/declarations.ts';
import type { Gauge } from '../sdk/metrics.ts';
import { guarded } from '../sdk/secret-metadata.ts';
import { resyncAssignment } from '../store/membership/assignments.ts';
import type { Store, StoredCluster } from '../store/store.ts';

/** A scrape waits this long for a cluster, and then has its previous values. Prometheus gives up after 10 s. */
const WAIT_MS = 3000;
/** More would hold up the watcher's own work, and the scrape's other reads. */
const PAGES_AT_ONCE = 4;

/** A gauge, with the streams of its kind in a cluster. */
interface Measure {
  gauge: Gauge;
  controller: Controller;
  streams: Stream[];
  /** That of the assignment under which this process serves it. Empty if it is read for a tenant. */
  token: string;
}

/** One cluster's latest values, and the read that is to replace them. */
interface Reading {
  tables: SeriesTable[];
  next?: Promise<unknown> | undefined;
}

function gaugesOf(controllers: LoadedController[]): Pick<Measure, 'gauge' | 'controller'>[] {
  return controllers.flatMap(({ controller }) =>
    (controller.metrics ?? []).flatMap((gauge) => (gauge.type === 'gauge' ? { gauge, controller } : [])),
  );
}

export class GaugeReader {
  private readonly turns = new Semaphore(PAGES_AT_ONCE);
  /** By cluster and measures, so that the values of a gauge that has gone to another watcher are not kept. */
  private readings = new Map<string, Reading>();

  constructor(
    private readonly runtime: Pick<Runtime, 'controllers' | 'deployed' | 'metrics' | 'log'>,
    private readonly store: Store,
  ) {}

  /** A cluster that cannot be read has no gauges. Never throws. */
  async read(): Promise<SeriesTable[]> {
    if (gaugesOf(loadedControllers(this.runtime)).length === 0) return [];
    await this.store.whenConnected();
    const { clusters } = this.store;
    const served = clusters
      .map((cluster) => ({ cluster, measures: this.measuresIn(cluster) }))
      .filter(({ measures }) => measures.length > 0);
    const limit = gaugeSeriesLimit(clusters.length, served.length);
    const readings = new Map<string, Reading>();
    for (const { cluster, measures } of served) {
      const parts = measures.map(({ gauge, streams }) => [gauge.name, streams.map(({ id }) => id)]);
      const id = JSON.stringify([cluster.id, cluster.name, parts]);
      const reading = this.readings.get(id) ?? { tables: [] };
      readings.set(id, reading);
      reading.next ??= this.readCluster(cluster, measures, limit)
        .catch(() => [])
        .then((tables) => Object.assign(reading, { tables, next: undefined }));
    }
    this.readings = readings;
    await settlesWithin(Promise.all([...readings.values()].flatMap(({ next }) => next ?? [])), WAIT_MS);
    return [...readings.values()].flatMap(({ tables }) => tables);
  }

  /** All of one cluster's gauges, whichever process serves them to the operator. Never throws. */
  async readAllOf(id: string): Promise<SeriesTable[]> {
    await this.store.whenConnected();
    const cluster = this.store.cluster(id);
    if (!cluster) return [];
    const enabled = new Set(cluster.controllers.map(({ controller }) => controller.name));
    const measures = this.measuresIn(cluster, (controller) => (enabled.has(controller) ? '' : undefined));
    const { length } = this.store.clusters;
    if (measures.length === 0) return [];
    return this.readCluster(cluster, measures, gaugeSeriesLimit(length, length)).catch(() => []);
  }

  private measuresIn(
    cluster: StoredCluster,
    tokenOf = (controller: string) => this.runtime.metrics.custom.served.get(`${cluster.id} ${controller}`),
  ): Measure[] {
    const all = streamsOf(cluster.catalog, cluster);
    return gaugesOf(cluster.controllers).flatMap(({ gauge, controller }) => {
      const token = tokenOf(controller.name);
      if (token === undefined) return [];
      const wanted = mirrorId(declaredKind(controller, gauge.for)!);
      const streams = all.filter(({ kind }) => mirrorId(kind) === wanted);
      return { gauge, controller, streams, token };
    });
  }

  /** Passes over a stream that is not synced, and throws rather than give a part of one. */
  private async readCluster(
    cluster: StoredCluster,
    claimed: Measure[],
    limit: number,
  ): Promise<SeriesTable[]> {
    const { mirror, assignments } = cluster;
    // A watcher that was stalled may not know yet that another has taken over.
    const holders = await assignments.holders();
    const measures = claimed.filter(
      ({ controller, token }) => token === '' || holders[resyncAssignment(controller.name)] === token,
    );
    const streams = [...new Set(measures.flatMap((measure) => measure.streams))];
    const [epoch, states] = await Promise.all([mirror.epoch(), mirror.states(streams.map(({ id }) => id))]);
    const tables = new Map<Measure, SeriesTable>();
    for (const stream of streams.filter((_, i) => states[i]!.synced)) {
      const users = measures.filter((measure) => measure.streams.includes(stream));
      for (const measure of users) {
        const owner = { cluster: cluster.name, controller: measure.controller.name };
        if (!tables.has(measure)) tables.set(measure, new SeriesTable(measure.gauge, owner));
      }
      await this.turns.acquire();
      try {
        for await (const page of mirror.scan(epoch, { stream: stream.id })) {
          // A dropped sample would bring back the series of a cluster that has been forgotten.
          if (!this.store.cluster(cluster.id)) return [];
          for (const { json } of page) {
            const object = guarded(stream.kind, decodeJson(json) as Stored);
            for (const measure of users) this.measure(measure.gauge, object, tables.get(measure)!, limit);
          }
          // The clusters take turns, so that a huge one holds up no other.
          this.turns.release();
          await this.turns.acquire();
        }
      } finally {
        this.turns.release();
      }
    }
    return [...tables.values()];
  }

  private measure(gauge: Gauge, object: Stored, table: SeriesTable, limit: number): void {
    const { metrics, log } = this.runtime;
    try {
      for (const sample of samplesOf(gauge, object)) metrics.custom.add(table, sample, limit, log);
    } catch (error) {
      metrics.custom.drop(table, 'error', `${describeObject(object)}: ${messageOf(error)}`, log);
    }
  }
}

function samplesOf(gauge: Gauge, object: Stored): Sample[] {
  const given = gauge.samples(object);
  if (Array.isArray(given)) return given.map(({ value, labels }) => sampleOf(gauge, value, labels));
  // The rejection of an async function would otherwise end the process.
  Promise.resolve(given).catch(() => {});
  throw new TypeError('`samples` must return an array, and cannot be async');
}
