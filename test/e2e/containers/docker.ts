import type { Host } from './host.ts';

/** Starts a Docker engine on the host, with its images in `store`. It cannot pull. */
export async function startDocker(host: Host, store: string): Promise<void> {
  // Compose would otherwise need the buildx plugin.
  host.env.DOCKER_BUILDKIT = '0';
  const config = await host.write('dockerd.json', { 'data-root': store, 'storage-driver': 'overlay2' });
  await host.run(['sh', '-c', 'echo 127.0.0.1 registry-1.docker.io >> /etc/hosts']);
  host.startDaemon('dockerd', `--config-file=${config}`, '--oom-score-adjust=0');
  await host.waitFor('docker', 'version');
}

/** Lets the engine write out its store, for a later one to take up. */
export async function stopDocker(host: Host): Promise<void> {
  await host.run([
    'sh',
    '-c',
    'kill $(cat /run/docker.pid); while [ -e /run/docker.pid ]; do sleep 0.1; done',
  ]);
}
