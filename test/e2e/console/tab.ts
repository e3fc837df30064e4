import { once } from 'node:events';
import { request as forward } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import type { Browser, BrowserContextOptions, Locator, Page } from 'playwright-core';
import { expect } from 'vitest';
import { selfSigned } from '../../support/self-signed.ts';
import { TOKEN } from './fleet.ts';

export interface Visit extends BrowserContextOptions {
  token?: string | null;
  /** Where the console is served, with no slash at its end. */
  origin?: string;
  /** The failed requests that the test brings about. Chromium logs each as an error. */
  expected?: RegExp;
}

/** Opens a tab of its own, and fails on any error in it or any request that leaves the console's address. */
export async function inTab(
  browser: Browser,
  address: string,
  options: Visit,
  use: (page: Page) => Promise<void>,
) {
  const { token = TOKEN, origin, expected, ...rest } = options;
  const context = await browser.newContext(rest);
  const complaints: string[] = [];
  context.on('weberror', (error) => complaints.push(String(error.error())));
  context.on('console', (line) => {
    if (line.type() === 'error' && !expected?.test(line.text()))
      complaints.push(`${line.text()} ${line.location().url}`);
  });
  context.on('request', (request) => {
    const url = request.url();
    // Without a limit, that route describes the whole fleet.
    if (
      !url.startsWith(`${origin}/`) ||
      url.includes('token') ||
      (request.method() === 'GET' && /\/clusters(?!.*limit=)(\?|$)/.test(url))
    )
      complaints.push(`Requested ${url}`);
  });
  const page = await context.newPage();
  try {
    const secret = token
      ? `${address.includes('?') ? '&' : address && '?'}token=${encodeURIComponent(token)}`
      : '';
    await page.goto(`${origin}/#${address}${secret}`);
    await use(page);
    expect(complaints).toEqual([]);
  } catch (error) {
    console.error(`${page.url()} showed:\n${await page.locator('body').innerText()}`);
    throw error;
  } finally {
    await context.close();
  }
}

export const button = (within: Page | Locator, name: string) =>
  within.getByRole('button', { name, exact: true });
export const link = (within: Page | Locator, name: string) => within.getByRole('link', { name, exact: true });
export const region = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
export const sees = (within: Page | Locator, text: string | RegExp) =>
  within.getByText(text).first().waitFor();

/** Presses a button, and its namesake in the question that follows. */
export async function confirm(page: Page, name: string) {
  await button(page, name).click();
  await button(page.getByRole('dialog'), name).click();
}

export const PHONE = { width: 390, height: 800 };

/** What is off the screen, too low for a finger, or a name that is broken within a word. */
export async function flawsOf(page: Page): Promise<string[]> {
  await page.locator('main > *').first().waitFor();
  await page.waitForFunction(() => !document.body.innerText.includes('Loading…'));
  return page.evaluate(() => {
    const flaws: string[] = [];
    for (const element of document.querySelectorAll('#app *:not(.plot *, wbr)')) {
      if (!element.checkVisibility()) continue;
      const { left, right, height } = element.getBoundingClientRect();
      const name = `${element.tagName} ${element.textContent!.slice(0, 40)}`;
      if (left < 0 || right > innerWidth) flaws.push(`Off the screen: ${name}`);
      if (element.matches('a, button, input, select, textarea, summary') && height < 31.99)
        flaws.push(`${height} px high: ${name}`);
      if (!element.closest('h1, .name, a') || element.closest('.message')) continue;
      for (const text of [...element.childNodes].filter((node) => node instanceof Text)) {
        for (const { 0: word, index } of text.data.matchAll(/(?<![\w.-])[\w.-]{2,28}(?![\w.-])/g)) {
          const range = new Range();
          range.setStart(text, index);
          range.setEnd(text, index + word.length);
          if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1)
            flaws.push(`Broken: ${word}`);
        }
      }
    }
    return flaws;
  });
}

/** Ends TLS, and serves the gateway under a path, as an Ingress does. */
export async function startReverseProxy(gateway: string, prefix: string) {
  const server = createServer(selfSigned('proxy'), (request, response) => {
    if (!request.url!.startsWith(`${prefix}/`)) return void response.writeHead(404).end();
    const headers = { ...request.headers, 'x-forwarded-proto': 'https', 'x-forwarded-prefix': prefix };
    const upstream = forward(
      gateway + request.url!.slice(prefix.length),
      { method: request.method, headers },
      (answer) => answer.pipe(response.writeHead(answer.statusCode!, answer.headers)),
    );
    request.pipe(upstream.on('error', () => response.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}${prefix}`,
    stop: () => new Promise((resolve) => server.close(resolve).closeAllConnections()),
  };
}
