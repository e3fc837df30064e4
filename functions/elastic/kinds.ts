// The kinds that make up a cluster, narrowed so that nobody else's Pods or Services are mirrored.
import {
  ConfigMap,
  type Kind,
  matching,
  PersistentVolumeClaim,
  Pod,
  PodDisruptionBudget,
  Service,
  StatefulSet,
} from 'longshore';
import { TYPE_LABEL } from './names.ts';

const ours = <K extends Kind>(kind: K): K =>
  matching(kind, { selector: { matchLabels: { [TYPE_LABEL]: 'elasticsearch' } } });

export const OurBudget = ours(PodDisruptionBudget);
export const OurClaim = ours(PersistentVolumeClaim);
export const OurConfigMap = ours(ConfigMap);
export const OurPod = ours(Pod);
export const OurService = ours(Service);
export const OurSet = ours(StatefulSet);
