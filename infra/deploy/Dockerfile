# From the repository's root: docker build --file infra/deploy/Dockerfile --tag longshore .

FROM node:24 AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci
COPY . .
RUN npm run build && npm prune --omit=dev

FROM build AS programs
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
RUN node dist/infra/deploy/copy-programs.js /programs

FROM node:24-slim AS base
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN ln -s /app/dist/worker/cli/main.js /usr/local/bin/longshore

# For docker-compose.yml: etcd, kube-apiserver, kube-controller-manager and kubectl.
FROM base AS control-plane
COPY --from=programs /programs /usr/local/bin
# A new volume takes its owner from the directory that it is mounted on.
RUN install -d -o node -g node -m 0700 /state /access
USER 1000:1000

FROM base AS longshore
# A number, because Kubernetes cannot check `runAsNonRoot` against a name.
USER 1000:1000
ENV LONGSHORE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["longshore"]
CMD ["--help"]
