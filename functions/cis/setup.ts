import { defineKind, inNamespace, type Kind, type KubeObject, Pod } from 'longshore';
import type * as sdk from 'longshore';
import { Job } from '../reports/index.ts';
import type { CisSettings } from './settings.ts';

interface Event extends KubeObject {
  message?: string;
  lastTimestamp?: string | null;
}

const Event = defineKind<Event>({
  group: '',
  version: 'v1',
  kind: 'Event',
  plural: 'events',
  namespaced: true,
});

/** The settings, and the kinds that the function uses, confined to the namespace of the scans. */
export interface Setup {
  settings: CisSettings;
  Jobs: Kind<sdk.Job>;
  Pods: Kind<Pod>;
  Events: Kind<Event>;
}

export function setupOf(settings: CisSettings): Setup {
  const { namespace } = settings;
  return {
    settings,
    Jobs: inNamespace(Job, namespace),
    Pods: inNamespace(Pod, namespace),
    Events: inNamespace(Event, namespace),
  };
}
