# From the repository's root: docker build --file infra/deploy/Dockerfile --tag longshore .
# The targets are `longshore` (the default), `tools` and `control-plane`. See docs/start/compose.md.

FROM node:24 AS dependencies
ENV npm_config_ignore_scripts=true npm_config_cache=/downloads
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --omit=dev && rm -rf /downloads

FROM dependencies AS build
RUN npm install --no-save && rm -rf /downloads
COPY . .
RUN npm run build

# From conda-forge, at the versions that the tests run. They need no library of their conda environment.
FROM build AS fetcher
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
ENV LONGSHORE_CACHE=/downloads MAMBA_ROOT_PREFIX=/downloads
RUN node dist/infra/deploy/copy-programs.js /kubernetes etcd kube-apiserver kube-controller-manager kubectl \
 && node dist/infra/deploy/copy-programs.js /trivy trivy \
 && mkdir /conda-meta && cp /downloads/trivy-*/conda-meta/trivy-*.json /conda-meta \
 && rm -rf /downloads

FROM node:24-slim AS base
RUN apt-get update \
 && apt-get install --yes --no-install-recommends tini \
 && rm -rf /var/lib/apt/lists/*
# Every `ctx.exec` leaves an orphan, as do Pulumi's programs, and Node as process 1 would never reap them.
ENTRYPOINT ["tini", "-s", "--"]
ENV NODE_ENV=production LONGSHORE_LISTEN=0.0.0.0:8080
WORKDIR /app
COPY --from=build /app/package.json /app/LICENSE ./
COPY --from=build /app/worker/tools/init/template worker/tools/init/template
COPY --from=build /app/dist dist
RUN ln -s /app/dist/worker/cli/main.js /usr/local/bin/longshore

# For docker-compose.yml.
FROM base AS control-plane
COPY --from=dependencies /app/node_modules node_modules
COPY --from=fetcher /kubernetes /usr/local/bin
# A new volume takes its owner from the directory that it is mounted on.
RUN install -d -o node -g node -m 0700 /state /access
USER 1000:1000

# For the workers of `vulnerabilities` and `stack`.
FROM base AS tools
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
 && rm -rf /var/lib/apt/lists/*
COPY --from=dependencies /app/node_modules node_modules
COPY --from=fetcher /trivy /usr/local/bin
# This Trivy calls itself `dev`, so reports take its version from conda's record.
COPY --from=fetcher /conda-meta /usr/local/conda-meta
# conda-forge has the CLI, but not the hosts for Node.js and YAML programs.
COPY --from=pulumi/pulumi-base:3.248.0 /pulumi/bin /usr/local/bin
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["tini", "-s", "--", "longshore"]
CMD ["--help"]

FROM base AS longshore
COPY --from=dependencies /app/node_modules node_modules
# A number, because Kubernetes cannot check `runAsNonRoot` against a name.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["tini", "-s", "--", "longshore"]
CMD ["--help"]
