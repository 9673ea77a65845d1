package envoy

import (
	"bytes"
	"strings"

	"retry-exporter/parsers"
)

// istioMesh implements [parsers.Mesh] for Istio's cluster names, DIRECTION|PORT|SUBSET|HOST.
type istioMesh struct{}

const inboundPassthrough = "InboundPassthroughCluster"

func (istioMesh) IsInbound(origin []byte) bool {
	return bytes.HasPrefix(origin, []byte("inbound|")) || bytes.HasPrefix(origin, []byte(inboundPassthrough))
}

// AppendInboundName puts WORKLOAD.NAMESPACE in the place of the empty host.
func (istioMesh) AppendInboundName(dst, origin []byte, w parsers.Workload) []byte {
	switch dst = append(dst, origin...); {
	case bytes.HasPrefix(origin, []byte(inboundPassthrough)):
		dst = append(dst, '|')
	case !bytes.HasSuffix(origin, []byte("|")):
		return dst // Before Istio 1.9, the name had the Service as its host.
	}
	return append(append(append(dst, w.Name...), '.'), w.Namespace...)
}

// IsSameHop compares SERVICE.NAMESPACE.svc with WORKLOAD.NAMESPACE. A log does not say which
// workloads a Service selects, so one name must start with the other, as reviews-v1 does with reviews.
func (istioMesh) IsSameHop(outbound, inbound string) bool {
	separator := strings.LastIndexByte(inbound, '|')
	service := strings.Split(outbound[strings.LastIndexByte(outbound, '|')+1:], ".")
	if !strings.HasPrefix(outbound, "outbound|") || len(service) < 2 {
		return false
	}
	workload, isInNamespace := strings.CutSuffix(inbound[separator+1:], "."+service[1])
	return isInNamespace && (strings.HasPrefix(workload+"-", service[0]+"-") || strings.HasPrefix(service[0], workload+"-"))
}
