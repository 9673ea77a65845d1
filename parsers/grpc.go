package parsers

import "net/http"

// grpcStatuses holds the name and the HTTP equivalent of each gRPC status code, as
// google/rpc/code.proto maps them. The names are those of Envoy's %GRPC_STATUS%.
var grpcStatuses = [...]struct {
	name       string
	httpStatus int
}{
	{"OK", http.StatusOK},
	{"Canceled", 499},
	{"Unknown", http.StatusInternalServerError},
	{"InvalidArgument", http.StatusBadRequest},
	{"DeadlineExceeded", http.StatusGatewayTimeout},
	{"NotFound", http.StatusNotFound},
	{"AlreadyExists", http.StatusConflict},
	{"PermissionDenied", http.StatusForbidden},
	{"ResourceExhausted", http.StatusTooManyRequests},
	{"FailedPrecondition", http.StatusBadRequest},
	{"Aborted", http.StatusConflict},
	{"OutOfRange", http.StatusBadRequest},
	{"Unimplemented", http.StatusNotImplemented},
	{"Internal", http.StatusInternalServerError},
	{"Unavailable", http.StatusServiceUnavailable},
	{"DataLoss", http.StatusInternalServerError},
	{"Unauthenticated", http.StatusUnauthorized},
}

// ConvertGRPCStatus returns the HTTP equivalent of a gRPC status, which is a number, a
// name such as DeadlineExceeded, or a name such as DEADLINE_EXCEEDED. It returns 0 for
// any other text.
func ConvertGRPCStatus(text []byte) int {
	code := 0
	for i, c := range text {
		if c-'0' > 9 || i > 1 {
			return convertGRPCStatusName(text)
		}
		code = code*10 + int(c-'0')
	}
	if len(text) == 0 || code >= len(grpcStatuses) {
		return 0
	}
	return grpcStatuses[code].httpStatus
}

func convertGRPCStatusName(text []byte) int {
	if string(text) == "CANCELLED" { // The two styles spell this name differently.
		return grpcStatuses[1].httpStatus
	}
	for _, status := range grpcStatuses {
		name := status.name
		isEqual := true
		for _, c := range text {
			if c == '_' {
				continue
			}
			if isEqual = name != "" && c|0x20 == name[0]|0x20; !isEqual {
				break
			}
			name = name[1:]
		}
		if isEqual && name == "" {
			return status.httpStatus
		}
	}
	return 0
}
