{{- if .Values.redis.bundled }}
{{- $redis := merge (dict "name" (printf "%s-redis" (include "longshore.fullname" .)) "component" "redis") .Values.redis }}
{{- $its := list . $redis }}
{{- $password := include "longshore.fromSecret" (list (include "longshore.redisSecret" .) $redis.existingSecretKey) | fromJson }}
apiVersion: v1
kind: Service
metadata: {{- include "longshore.metadata" $its | nindent 2 }}
spec:
  selector: {{- include "longshore.selector" $its | nindent 4 }}
  ports: [{ name: redis, port: 6379, targetPort: redis }]
---
{{- /* Unlike a Deployment, it never runs two at once, which would share no locks. */}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "longshore.metadata" $its | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $redis.name }}
  selector:
    matchLabels: {{- include "longshore.selector" $its | nindent 6 }}
  template:
    {{- include "longshore.podBase" $its | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ include "longshore.image" $redis.image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          workingDir: /data
          {{- /* The password goes in as a digest on standard input: it needs no quoting, and is in no process list. */}}
          command:
            - sh
            - -ec
            - |
              : "${REDIS_PASSWORD:?is empty}"
              digest=`printf %s "$REDIS_PASSWORD" | sha256sum | cut -d ' ' -f 1`
              exec redis-server - "$@" <<END
              user default on #$digest ~* &* +@all
              END
            - redis
          args:
            - --maxmemory
            - {{ quote $redis.maxmemory }}
            - --maxmemory-policy
            - noeviction
            - --appendonly
            - {{ ternary "yes" "no" $redis.persistence.enabled | quote }}
            - --save
            - ''
          env:
            - {{ merge (dict "name" "REDIS_PASSWORD") $password | toJson }}
            - {{ merge (dict "name" "REDISCLI_AUTH") $password | toJson }}
          ports: [{ name: redis, containerPort: 6379 }]
          readinessProbe:
            exec:
              command: [sh, -c, 'redis-cli ping | grep -q PONG']
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 5
          livenessProbe:
            tcpSocket: { port: redis }
            failureThreshold: 6
          {{- include "longshore.containerLimits" $redis | nindent 10 }}
          volumeMounts: [{ name: data, mountPath: /data }]
  {{- if $redis.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $redis.persistence.size }} }
  {{- else }}
      volumes: [{ name: data, emptyDir: {} }]
  {{- end }}
{{- end }}
