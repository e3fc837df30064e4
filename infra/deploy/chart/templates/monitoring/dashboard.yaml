{{- $values := .Values.monitoring.dashboard }}
{{- if $values.enabled }}
{{- $fullname := include "longshore.fullname" . }}
{{- $scope := include "longshore.monitoring.scope" . }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $text := .Files.Get "monitoring/dashboard.yaml"
  | replace "$lanes" `$clusters, controller=~"$controller"`
  | replace "$clusters" `$scope, cluster=~"$cluster"`
  | replace "$controllers" `$scope, controller=~"$controller"`
  | replace "$scope" $scope }}

{{- $panels := list }}
{{- $y := 0 }}
{{- range $row := (fromYaml $text).rows }}
{{- $type := $row.type | default "timeseries" }}
{{- $isStat := eq $type "stat" }}
{{- $width := ternary 4 8 $isStat }}
{{- $height := ternary 4 8 $isStat }}
{{- $panels = append $panels (dict "id" (add1 (len $panels)) "type" "row" "title" $row.title "gridPos" (dict "x" 0 "y" $y "w" 24 "h" 1)) }}
{{- $y = add1 $y }}
{{- range $i, $panel := $row.panels }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (printf "%c" (add 65 (len $targets))) "expr" $query "legendFormat" $legend "instant" $isStat "range" (not $isStat)) }}
{{- end }}
{{- $steps := list (dict "color" (ternary "red" "green" (hasKey $panel "redBelow")) "value" nil) }}
{{- with $panel.redBelow }}{{ $steps = append $steps (dict "color" "green" "value" .) }}{{ end }}
{{- with $panel.redFrom }}{{ $steps = append $steps (dict "color" "red" "value" .) }}{{ end }}
{{- $x := mod (mul $i $width) 24 }}
{{- if and $i (not $x) }}{{ $y = add $y $height }}{{ end }}
{{- $panels = append $panels (dict
  "id" (add1 (len $panels)) "type" $type "title" $panel.title "description" ($panel.description | default "")
  "datasource" $source "targets" $targets "gridPos" (dict "x" $x "y" $y "w" $width "h" $height)
  "fieldConfig" (dict "overrides" list "defaults" (dict
    "unit" ($panel.unit | default "short") "min" 0 "thresholds" (dict "mode" "absolute" "steps" $steps)))) }}
{{- end }}
{{- $y = add $y $height }}
{{- end }}

{{- $variables := list (dict "name" "datasource" "label" "Data source" "type" "datasource" "query" "prometheus") }}
{{- range $label := list "cluster" "controller" }}
{{- $variables = append $variables (dict
  "name" $label "label" (title $label) "type" "query" "datasource" $source "refresh" 2 "sort" 1
  "query" (printf "label_values(longshore_due_work{%s}, %s)" $scope $label)
  "multi" true "includeAll" true "allValue" ".*" "current" (dict "text" "All" "value" "$__all")) }}
{{- end }}

{{- $release := printf "%s/%s" .Release.Namespace $fullname }}
{{- $uid := printf "longshore-%s" (sha256sum $release | trunc 12) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullname }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.monitoring.labels" (list . $values.labels) | nindent 4 }}
  {{- with $values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* Grafana's sidecar puts the keys of all ConfigMaps in one folder. */}}
  {{ $uid }}.json: {{ dict
    "uid" $uid "title" (printf "Longshore: %s" $release) "tags" (list "longshore") "schemaVersion" 39
    "time" (dict "from" "now-3h" "to" "now") "refresh" "1m" "graphTooltip" 1
    "templating" (dict "list" $variables) "panels" $panels | toRawJson | toJson }}
{{- end }}
