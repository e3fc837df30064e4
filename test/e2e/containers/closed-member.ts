// Runs in a network namespace with nothing but loopback: a control plane, and a port that leads to the unix socket of a
// proxy outside. It prints how to reach both, and ends with its input.
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { splice } from '../../support/agents.ts';

const plane = await startControlPlane({ controllerManager: false });
const exit = createServer((socket) => splice(socket, process.argv[2]!)).listen(0, '127.0.0.1');
await once(exit, 'listening');
const { server, caFile, kubeconfig, kubectl, directory } = plane;
const proxyPort = (exit.address() as AddressInfo).port;
process.stdout.write(`${JSON.stringify({ server, caFile, kubeconfig, kubectl, directory, proxyPort })}\n`);
await once(process.stdin.resume(), 'end');
await plane.stop();
process.exit();
