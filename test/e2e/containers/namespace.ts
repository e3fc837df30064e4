// What the tests do in one namespace of a host's cluster.
import { CHART } from '../../support/chart.ts';
import type { Host } from './host.ts';
import { IMAGES } from './images.ts';

export const WAIT = '--timeout=4m';

export const nameOf = ({ metadata }: any): string => metadata.name;

export function imageValue(image: string) {
  const [repository, tag] = image.split(':');
  return { repository, tag };
}

/** `place` is asked at each call, so that the result can be made before the host has started. */
export function namespaceOn(place: () => { host: Host; namespace: string }) {
  function run(program: string, args: string[], input?: string): Promise<string> {
    const { host, namespace } = place();
    return host.run([program, `--namespace=${namespace}`, ...args], { input });
  }
  const kubectl = (...args: string[]) => run('kubectl', args);
  const helm = (...args: string[]) => run('helm', args);
  const get = async (...args: string[]) => JSON.parse(await kubectl('get', '--output=json', ...args));
  const apply = (...items: object[]) =>
    run('kubectl', ['apply', '--filename=-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));

  /** The namespace enforces this level of Pod Security. */
  function create(level = 'restricted'): Promise<string> {
    const labels = { 'pod-security.kubernetes.io/enforce': level };
    return apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: place().namespace, labels } });
  }

  /** Installs or upgrades the release `longshore`. The node's two cores could not hold the default requests of a rollout. */
  async function deploy(values: object, { chart = CHART, image = IMAGES.longshore } = {}): Promise<void> {
    const { host } = place();
    const small = { resources: { requests: { cpu: '10m' } } };
    const ours = {
      image: { ...imageValue(image), pullPolicy: 'Never' },
      redis: { image: imageValue(IMAGES.redis) },
      watcher: small,
      worker: small,
      gateway: small,
    };
    const files = [await host.write('ours.json', ours), await host.write('values.json', values)];
    await helm(
      'upgrade',
      '--install',
      'longshore',
      chart,
      ...files.map((file) => `--values=${file}`),
      '--wait',
      WAIT,
    );
  }

  async function podsOf(deployment: string): Promise<any[]> {
    const { items } = await get('pods');
    return items.filter((pod: any) => nameOf(pod).startsWith(`longshore-${deployment}-`));
  }

  /** As a crash would: the container's processes get SIGKILL, and Kubernetes hears of it afterwards. */
  function crash({ status }: any): Promise<string> {
    const id = status.containerStatuses[0].containerID.replace('containerd://', '');
    return place().host.run(['ctr', '--namespace=k8s.io', 'tasks', 'kill', '--all', '--signal=KILL', id]);
  }

  return { kubectl, helm, get, apply, create, deploy, podsOf, crash };
}
