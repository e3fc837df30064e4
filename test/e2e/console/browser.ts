import { type Browser, chromium } from 'playwright-core';
import { findDebianProgram } from '../../support/debian-programs.ts';

/** Headless, and able to reach nothing but 127.0.0.1. */
export async function launchBrowser(): Promise<Browser> {
  const { program, env } = await findDebianProgram('chromium');
  return chromium.launch({
    executablePath: program,
    env: { ...process.env, ...env },
    args: [
      '--disable-gpu',
      '--disable-quic',
      '--no-first-run',
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
      // The address bar's own web pages cost more than the console does, in every tab. A spare renderer goes unused.
      '--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,MediaRouter,OptimizationHints,SpareRendererForSitePerProcess',
      '--no-proxy-server',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  });
}
