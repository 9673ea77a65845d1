// Package envoyproto validates deploy/envoy against Envoy's published protos.
// It is a module of its own, to keep them out of the exporter's dependencies.
package envoyproto

import (
	"os"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"sigs.k8s.io/yaml"
)

// validateConfig rejects unknown fields, wrong types and constraint violations. It walks
// the messages itself, because ValidateAll does not descend into a typed_config.
func validateConfig(config string) error {
	asJSON, err := yaml.YAMLToJSONStrict([]byte(config))
	if err != nil {
		return err
	}
	var bootstrap bootstrapv3.Bootstrap
	if err := protojson.Unmarshal(asJSON, &bootstrap); err != nil {
		return err
	}
	return protorange.Range(bootstrap.ProtoReflect(), func(path protopath.Values) error {
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if constrained, ok := message.Interface().(interface{ ValidateAll() error }); ok {
				return constrained.ValidateAll()
			}
		}
		return nil
	})
}

func readShippedConfig(t *testing.T) string {
	t.Helper()
	config, err := os.ReadFile("../../deploy/envoy/envoy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(config)
}

func TestSafeConfigIsValid(t *testing.T) {
	if err := validateConfig(readShippedConfig(t)); err != nil {
		t.Error(err)
	}
}

func TestInvalidConfigsAreRejected(t *testing.T) {
	for _, edit := range []struct{ valid, invalid, message string }{
		{"num_retries:", "max_retries:", `unknown field "max_retries"`},
		{"type: STATIC", "retry_policy: {}", `unknown field "retry_policy"`},
		{"per_try_timeout: 0.75s", "per_try_timeout: 750ms", "Duration"},
		{"base_interval: 0.05s, ", "", "BaseInterval"},
		{"max_ejection_percent: 50", "max_ejection_percent: 150", "MaxEjectionPercent"},
	} {
		err := validateConfig(strings.Replace(readShippedConfig(t), edit.valid, edit.invalid, 1))
		if err == nil || !strings.Contains(err.Error(), edit.message) {
			t.Errorf("%q for %q: got %v, expected an error about %s", edit.invalid, edit.valid, err, edit.message)
		}
	}
}
