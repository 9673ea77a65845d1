package envoy

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"retry-exporter/internal/mitigate/driver"
)

// dnsLabel matches a Kubernetes name. Only text that matches it reaches a patch.
const dnsLabel = `[a-z0-9][-a-z0-9]*`

// meshConventions lists how each control plane names its clusters, and the resources that change them.
var meshConventions = []meshConvention{
	{"Istio", regexp.MustCompile(`^outbound\|\d+\|(?P<subset>` + dnsLabel + `)?\|(?P<host>(?P<name>` + dnsLabel + `)(?:\.(?P<namespace>` + dnsLabel + `)\.svc)?(?:\.` + dnsLabel + `)*)$`), []patchTemplate{
		newPatchTemplate(meshValues.HasClusterSettings,
			"Run kubectl apply -f on this, and kubectl delete -f to undo it. If the host has a DestinationRule, add these fields to that one instead.", `apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: {{.Name}}-retry-exporter
{{- with .Namespace}}
  namespace: "{{.}}"
{{- end}}
spec:
  host: "{{.Host}}"
{{- $indent := ""}}
{{- with .Subset}}{{$indent = "  "}}
  subsets:
  - name: "{{.}}"
{{- end}}
  {{$indent}}trafficPolicy:
{{- if or .Cap .SamplesRetries}}
  {{$indent}}  connectionPool:
  {{$indent}}    http:
{{- with .Cap}}
  {{$indent}}      http2MaxRequests: {{.}} # For each sidecar, and for HTTP/1.1 too.
{{- end}}
{{- if .SamplesRetries}}
  {{$indent}}      maxRetries: 1 # Concurrent retries.
{{- end}}
{{- end}}
{{- if .EjectsHosts}}
  {{$indent}}  outlierDetection: {consecutive5xxErrors: 5, baseEjectionTime: 30s, maxEjectionPercent: 50}
{{- end}}
`),
		// Istio reads maxRetries: 0 as unset, so only a route can stop retries.
		newPatchTemplate(func(v meshValues) bool { return v.StopsRetries },
			"Run kubectl apply -f on this, and kubectl delete -f to undo it. If the host has a VirtualService, set retries on its routes instead.", `apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: {{.Name}}-retry-exporter
{{- with .Namespace}}
  namespace: "{{.}}"
{{- end}}
spec:
  hosts: ["{{.Host}}"]
  http:
  - retries: {attempts: 0}
    route:
    - destination:
        host: "{{.Host}}"
{{- with .Subset}}
        subset: "{{.}}"
{{- end}}
`),
	}},
	{"Envoy Gateway", regexp.MustCompile(`^(?P<kind>http|grpc)route/(?P<namespace>` + dnsLabel + `)/(?P<name>` + dnsLabel + `(?:\.` + dnsLabel + `)*)/rule/-?\d+$`), []patchTemplate{
		newPatchTemplate(func(v meshValues) bool { return v.HasClusterSettings() || v.StopsRetries },
			"Run kubectl apply -f on this, and kubectl delete -f to undo it. It covers every rule of the route. If the route has a BackendTrafficPolicy, add these fields to that one instead.",
			`apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: {{.Name}}-retry-exporter
  namespace: "{{.Namespace}}"
spec:
  targetRefs:
  - {group: gateway.networking.k8s.io, kind: {{.RouteProtocol}}Route, name: "{{.Name}}"}
  mergeType: StrategicMerge # Keeps the Gateway's policy.
{{- if .StopsRetries}}
  retry: {numRetries: 0}
{{- end}}
{{- if or .Cap .StopsRetries .SamplesRetries}}
  circuitBreaker:
{{- end}}
{{- with .Cap}}
    maxParallelRequests: {{.}}
{{- end}}
{{- if or .StopsRetries .SamplesRetries}}
    maxParallelRetries: {{if .StopsRetries}}0{{else}}1{{end}}
{{- end}}
{{- if .EjectsHosts}}
  healthCheck:
    passive: {consecutive5XxErrors: 5, baseEjectionTime: 30s, maxEjectionPercent: 50}
{{- end}}
`),
	}},
	// Contour's real name is NAMESPACE/SERVICE/PORT/HASH, and its logged name NAMESPACE_SERVICE_PORT.
	{"Contour", regexp.MustCompile(`^(?P<namespace>` + dnsLabel + `)[/_](?P<name>` + dnsLabel + `)[/_]\d+(?:/[0-9a-f]+)?$`), []patchTemplate{
		newPatchTemplate(func(v meshValues) bool { return v.Cap > 0 || v.SamplesRetries },
			"Run kubectl patch -f FILE --patch-file FILE --type merge on this. To undo it, give the annotations their earlier values.", `apiVersion: v1
kind: Service
metadata:
  name: "{{.Name}}"
  namespace: "{{.Namespace}}"
  annotations:
{{- with .Cap}}
    projectcontour.io/max-requests: "{{.}}"
{{- end}}
{{- if .SamplesRetries}}
    projectcontour.io/max-retries: "1"
{{- end}}
`),
		// Contour reads max-retries: "0" as unset, and count: 0 as 1.
		newPatchTemplate(func(v meshValues) bool { return v.StopsRetries },
			"With kubectl edit, set this retryPolicy on each route of the namespace's HTTPProxy resources that has this service.", `apiVersion: projectcontour.io/v1
kind: HTTPProxy
metadata:
  namespace: "{{.Namespace}}"
spec:
  routes:
  - services:
    - name: "{{.Name}}"
    retryPolicy: {count: -1}
`),
	}},
}

type meshConvention struct {
	controlPlane string
	pattern      *regexp.Regexp
	templates    []patchTemplate
}

type patchTemplate struct {
	isNeeded    func(meshValues) bool
	instruction string
	manifest    *template.Template
}

func newPatchTemplate(isNeeded func(meshValues) bool, instruction, manifest string) patchTemplate {
	return patchTemplate{isNeeded, instruction, template.Must(template.New("").Parse(manifest))}
}

// meshValues is the input of a patchTemplate.
type meshValues struct {
	Namespace, Name, Host, Subset, RouteProtocol string
	Cap                                          int
	StopsRetries, SamplesRetries, EjectsHosts    bool
}

// HasClusterSettings reports whether a value changes the cluster, and not only its routes.
func (v meshValues) HasClusterSettings() bool { return v.Cap > 0 || v.SamplesRetries || v.EjectsHosts }

// meshOrigin is a cluster that a control plane configures.
type meshOrigin struct {
	meshConvention
	values meshValues
}

// findMeshOrigin identifies the control plane by the cluster's real name, or if Envoy lists no
// such cluster, by the names of target. It returns nil if no convention matches.
func findMeshOrigin(target driver.Target, clusters []liveCluster) *meshOrigin {
	names := append([]string{target.Origin}, target.Names...)
	if selected := selectClusters(clusters, target); len(selected) > 0 {
		if names = []string{selected[0].name}; !strings.ContainsAny(names[0], "/|") {
			return nil // A static cluster may have a name like Contour's logged one.
		}
	}
	for _, convention := range meshConventions {
		if i := slices.IndexFunc(names, convention.pattern.MatchString); i >= 0 {
			parts := convention.pattern.FindStringSubmatch(names[i])
			getPart := func(group string) string {
				if index := convention.pattern.SubexpIndex(group); index >= 0 {
					return parts[index]
				}
				return ""
			}
			return &meshOrigin{convention, meshValues{
				Namespace: getPart("namespace"), Name: getPart("name"), Host: getPart("host"), Subset: getPart("subset"), RouteProtocol: strings.ToUpper(getPart("kind")),
			}}
		}
	}
	return nil
}

func (m *mitigator) ListPatches(ctx context.Context, controls driver.Controls) (patches []driver.Patch) {
	clusters, _ := m.listClusters(ctx) // A patch needs no Envoy.
	mesh := findMeshOrigin(controls[0].Target, clusters)
	if mesh == nil {
		return nil
	}
	values := mesh.values
	percent, limitsRetries := controls.FindLowest(driver.KindRetries)
	values.Cap, _ = controls.FindLowest(driver.KindCap)
	values.StopsRetries, values.SamplesRetries, values.EjectsHosts = limitsRetries && percent == 0, percent > 0, controls.ListHosts() != nil
	for _, t := range mesh.templates {
		var manifest bytes.Buffer
		if t.isNeeded(values) && t.manifest.Execute(&manifest, values) == nil {
			patches = append(patches, driver.Patch{Instruction: t.instruction, Manifest: manifest.String()})
		}
	}
	return patches
}
