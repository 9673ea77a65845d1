package envoy

import (
	"bytes"
	"net/http"

	"retry-exporter/parsers"
)

// resolveGRPCCode returns the HTTP equivalent of the result of a line with code 200,
// which is the code of every gRPC call, failed or not.
func (e *parsedLine) resolveGRPCCode() int {
	loggedCode := parsers.ConvertGRPCStatus(e.values[fieldGRPCStatus])
	switch {
	case e.flags.hasAny(rateLimited) && (loggedCode > http.StatusOK || e.isGRPCCall()):
		return http.StatusTooManyRequests // Envoy reports a rate limit as UNAVAILABLE by default.
	case loggedCode == http.StatusInternalServerError && e.flags.hasAny(clientLeft):
		return 0 // %GRPC_STATUS% is Unknown for a stream that ended without trailers.
	case loggedCode != 0:
		return loggedCode
	case e.flags&^(viaUpstream|clientLeft|otherFlag) == 0:
		return http.StatusOK
	// No response of an origin follows these two, so only a gRPC reply has code 200.
	case e.flags.hasAny(noHealthyHost | connectFailed):
		return http.StatusServiceUnavailable
	// An HTTP response can fail in its body, or succeed after a refused hedge.
	case !e.isGRPCCall():
		return http.StatusOK
	case e.flags.hasAny(timedOut | streamTimedOut):
		return http.StatusGatewayTimeout
	case e.flags.hasAny(noRoute):
		return http.StatusNotFound
	}
	return http.StatusServiceUnavailable
}

// isGRPCCall reports whether the request is a POST to a path such as /shop.Cart/Get.
func (e *parsedLine) isGRPCCall() bool {
	path, isAbsolute := bytes.CutPrefix(e.values[fieldPath], []byte("/"))
	service, method, _ := bytes.Cut(path, []byte("/"))
	isServiceName := bytes.IndexByte(service, '.') > 0 || len(service) > 0 && service[0]-'A' <= 'Z'-'A'
	return string(e.values[fieldMethod]) == http.MethodPost && isAbsolute && isServiceName && len(method) > 0 && !bytes.ContainsAny(method, "/.?-")
}
