// What each release of the CLI prints, by the format strings in its source. The other tests run only the oldest.
import { describe, expect, test } from 'vitest';
import { parseLocks } from '../../../../functions/stack/pulumi/claims.ts';
import { CommandFailure } from '../../../../functions/stack/pulumi/cli.ts';
import { Redactor } from '../../../../functions/stack/pulumi/redactor.ts';
import { changesIn, permalinkIn } from '../../../../functions/stack/pulumi/update.ts';

const LOCK = '.pulumi/locks/organization/site/dev/1f-2.json';
const LINK = 'https://app.pulumi.com/acme/site/dev/updates/7';
const QUERY = 'region=eu-west-1&access_key=hunter2%2f&endpoint=https://a@b/c.json';
const failure = (stderr: string, stdout = '') => new CommandFailure('up', { status: 255, stdout, stderr });

describe.each([
  {
    version: '3.125',
    locks: [`s3://b?${QUERY}/${LOCK}`, `file:///state?no_tmp_dir=true/${LOCK}`, `gs://b/${LOCK}`],
    offer: '',
  },
  {
    version: '3.197',
    locks: [
      `s3://b/${LOCK}?${QUERY}`,
      `file:///state/${LOCK}?no_tmp_dir=true`,
      `postgres://u:hunter2@db/${LOCK}`,
    ],
    offer: `    [Pulumi Copilot] Would you like help with these diagnostics?\n    ${LINK}?explainFailure\n\n`,
  },
  {
    version: '3.248',
    locks: [
      `s3://b/${LOCK}?${QUERY}`,
      `file:///state/${LOCK}?no_tmp_dir=true`,
      `postgres://****:****@db/${LOCK}?password=hunter2`,
    ],
    offer:
      `    [Pulumi Neo] Would you like help with these diagnostics?\n    ${LINK}?explainFailure\n` +
      '    Or run `pulumi neo` for an interactive agent in your terminal.\n\n',
  },
])('of Pulumi $version', ({ locks, offer }) => {
  test('locks are read, whatever the URL of the backend', () => {
    const stderr =
      'error: could not create stack: the stack is currently locked by 3 lock(s). Either wait for the other ' +
      'process(es) to end or delete the lock file with `pulumi cancel`.' +
      locks.map((url) => `\n  ${url}: created by pulumi@pod-1 (pid 7) at 2025-01-02T03:04:05Z`).join('');
    const lock = { id: '1f-2', host: 'pod-1', pid: 7, time: '2025-01-02T03:04:05Z' };
    expect([failure(stderr).isConflict, parseLocks(stderr)]).toEqual([true, [lock, lock, lock]]);
  });

  test('a lock that cannot be deleted shows no credential', () => {
    for (const url of locks) {
      const stderr = `error: there was a problem deleting the lock at ${url}, manual clean up may be required: denied`;
      const message = new Redactor([]).message(failure(stderr).explanation);
      expect(message).toMatch(/lock at \w+:\/\/\S+, manual clean up may be required: denied$/);
      expect(message).not.toContain('hunter2');
    }
  });

  test('a failure is explained without what differs each time', () => {
    const diagnostics = 'pulumi:pulumi:Stack (site-dev):\n    error: update failed';
    const stdout = `Updating (dev)\n\nView Live: ${LINK}\n\nDiagnostics:\n  ${diagnostics}\n\n${offer}Resources:\n    1 unchanged\n\nDuration: 2s\n`;
    expect([failure('', stdout).explanation, permalinkIn(stdout)]).toEqual([diagnostics, LINK]);
  });
});

describe('of all those releases', () => {
  test.each([
    ['isConflict', 'error: [409] Conflict: Another update is currently in progress.'],
    ['isStackAbsent', "error: no stack named 'dev' found"],
    ['isStackPresent', "error: stack 'organization/site/dev' already exists"],
    ['isSourceAtFault', "error: validating stack config: Stack 'dev' is missing configuration value 'size'"],
  ])('%s by %s', (verdict, stderr) => {
    const verdicts = ['isConflict', 'isStackAbsent', 'isStackPresent', 'isSourceAtFault'];
    expect(verdicts.filter((each) => failure(stderr)[each])).toEqual([verdict]);
  });

  test.each([
    [
      '    + 1 to create\n    +-2 to replace\n    3 changes. 4 unchanged\n',
      ['1 to create', '2 to replace', '4 unchanged'],
    ],
    ['    ~ 1 updated\n    - 2 deleted\n    3 changes\n\nDuration: 2s\n', ['1 updated', '2 deleted']],
    ['\nDuration: 1s\n', []],
  ])('the summary %j is read', (summary, changes) =>
    expect(changesIn(`Resources:\n${summary}`)).toEqual(changes),
  );
});
