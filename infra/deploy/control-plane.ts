// The command of the compose service `control-plane`: the sandbox, with a kubeconfig for other containers.
import { Command } from 'commander';
import { startControlPlane } from '../sandbox/control-plane.ts';
import { writeKubeconfig } from '../sandbox/kubeconfig.ts';

const options = new Command('control-plane')
  .requiredOption('--directory <path>', 'keeps the data, the credentials and the kubeconfig for the host')
  .requiredOption('--bind-address <ip>', 'address on which the API server listens')
  .requiredOption('--port <number>', 'port on which the API server listens', Number)
  .requiredOption('--shared-kubeconfig <path>', 'where to write the kubeconfig for other containers')
  .parse()
  .opts<{ directory: string; bindAddress: string; port: number; sharedKubeconfig: string }>();

// No signal handlers: the programs end with this process, and etcd syncs each write to a kept directory.
const plane = await startControlPlane({
  directory: options.directory,
  port: options.port,
  apiServerFlags: [`--bind-address=${options.bindAddress}`],
  onProgress: console.log,
  onCrash(error) {
    console.error(error.message);
    process.exit(1);
  },
});

// The API server's certificate always names `kubernetes`, and the service has that network alias.
await writeKubeconfig(options.sharedKubeconfig, {
  server: `https://kubernetes:${options.port}`,
  caFile: plane.caFile,
  token: plane.adminToken,
});
console.log('The control plane is ready');
