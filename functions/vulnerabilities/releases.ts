// Whether Trivy has advisories for a release of a distribution. For one that it lacks, it finds nothing and does not say
// why, nor does a server tell what its database holds. So it is asked about a made-up system of that release, with
// common packages at version 0: any advisory for one of them is then a finding.

export interface Release {
  family: string;
  version: string;
}

/** Every distribution has some of these under these names, and few months pass without an advisory for one. */
const PACKAGES =
  `openssl libopenssl3 libopenssl1_1 curl glibc musl busybox zlib expat libxml2 bash vim git python3 perl
  sudo systemd kernel linux`.split(/\s+/);

/**
 * Red Hat's advisories are filed by the repositories that an image names, and Trivy fails the scan if it knows none of
 * them. A made-up system names none.
 */
export const needsProbe = ({ family }: Release): boolean => family !== 'redhat' && family !== 'centos';

/** The made-up system, as a CycloneDX document. Trivy picks the advisories by the family, whatever a package's type, if it names no vendor. */
export function probeOf({ family, version }: Release): string {
  // Alpine's edge calls itself an alpha of the next release.
  const release = version.includes('_alpha') ? 'edge' : version;
  const packages = PACKAGES.map((name) => {
    const purl = `pkg:rpm/${name}@0?arch=x86_64`;
    return { 'bom-ref': name, type: 'library', name, version: '0', purl };
  });
  return JSON.stringify({
    bomFormat: 'CycloneDX',
    specVersion: '1.5',
    version: 1,
    components: [
      { 'bom-ref': 'system', type: 'operating-system', name: family, version: release },
      ...packages,
    ],
    dependencies: [{ ref: 'system', dependsOn: PACKAGES }],
  });
}

/** With this template Trivy prints a count for each result, where its JSON would have thousands of advisories. */
export const PROBE_TEMPLATE = '{{ range . }}{{ len .Vulnerabilities }} {{ end }}';

export const hasFindings = (output: string): boolean => /[1-9]/.test(output);
