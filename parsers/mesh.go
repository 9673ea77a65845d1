package parsers

// Workload identifies the pods of one Deployment, StatefulSet, DaemonSet or Job.
type Workload struct {
	Namespace, Name string
}

// Mesh interprets the origins of a service mesh's sidecars.
type Mesh interface {
	// IsInbound reports whether origin is the workload of the sidecar that logged it.
	IsInbound(origin []byte) bool
	// AppendInboundName appends a name for an inbound origin of w. The logged name is the same in
	// every workload.
	AppendInboundName(dst, origin []byte, w Workload) []byte
	// IsSameHop reports whether the calls of the origin named outbound arrive at the origin
	// that AppendInboundName named inbound.
	IsSameHop(outbound, inbound string) bool
}
