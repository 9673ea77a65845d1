package envoy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/mitigate/driver"
)

const adminTimeout = 10 * time.Second

func (m *mitigator) callAdmin(ctx context.Context, method, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(m.Admin, "/")+path, nil)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w", err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Envoy: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil || response.StatusCode == http.StatusOK:
		return body, err
	case strings.Contains(string(body), "No admin layer"):
		return nil, errors.New("this Envoy cannot be changed at run time: its layered_runtime needs an admin_layer")
	}
	return nil, fmt.Errorf("%s %s returned %s: %.200q", method, request.URL.Redacted(), response.Status, body)
}

// readRuntime returns the final value of each runtime key.
func (m *mitigator) readRuntime(ctx context.Context) (map[string]string, error) {
	body, err := m.callAdmin(ctx, http.MethodGet, "/runtime")
	if err != nil {
		return nil, err
	}
	var runtime struct {
		Entries map[string]struct {
			FinalValue string `json:"final_value"`
		} `json:"entries"`
	}
	if err := json.Unmarshal(body, &runtime); err != nil {
		return nil, fmt.Errorf("GET /runtime: %w", err)
	}
	values := map[string]string{}
	for key, entry := range runtime.Entries {
		values[key] = entry.FinalValue
	}
	return values, nil
}

// modifyRuntime sets keys in the admin layer. An empty value removes its key.
func (m *mitigator) modifyRuntime(ctx context.Context, values map[string]string) error {
	query := url.Values{}
	for key, value := range values {
		query.Set(key, value)
	}
	// Envoy does not decode + as a space.
	_, err := m.callAdmin(ctx, http.MethodPost, "/runtime_modify?"+strings.ReplaceAll(query.Encode(), "+", "%20"))
	return err
}

// limitName identifies one circuit breaker of a cluster.
type limitName struct{ priority, field string }

var requestLimit = limitName{"default", "max_requests"}

// liveCluster is a cluster of a running Envoy.
type liveCluster struct {
	// name is the one that runtime keys use, and loggedName the one in the access log.
	name, loggedName string
	// limits are those in effect, after runtime keys and retry budgets.
	limits map[limitName]uint64
}

var clusterLinePattern = regexp.MustCompile(`^(.*)::(?:observability_name::(.*)|(default|high)_priority::(max_requests|max_retries)::(\d+))$`)

// listClusters reads the text format of /clusters.
func (m *mitigator) listClusters(ctx context.Context) (clusters []liveCluster, err error) {
	body, err := m.callAdmin(ctx, http.MethodGet, "/clusters")
	for line := range strings.SplitSeq(string(body), "\n") {
		parts := clusterLinePattern.FindStringSubmatch(line)
		if parts == nil {
			continue
		}
		if name := parts[1]; len(clusters) == 0 || clusters[len(clusters)-1].name != name {
			clusters = append(clusters, liveCluster{name, name, map[limitName]uint64{}})
		}
		if c := &clusters[len(clusters)-1]; parts[3] == "" {
			c.loggedName = strings.TrimSuffix(parts[2], ";") // The log parser drops Istio's final semicolon too.
		} else {
			c.limits[limitName{parts[3], parts[4]}], _ = strconv.ParseUint(parts[5], 10, 64) // Digits only.
		}
	}
	return clusters, err
}

// selectClusters returns the clusters that target names, by their real or their logged name.
func selectClusters(clusters []liveCluster, target driver.Target) []liveCluster {
	matches := target.CompileMatcher()
	return slices.DeleteFunc(slices.Clone(clusters), func(c liveCluster) bool {
		return target.IsGlobal() || !matches(c.name) && !matches(c.loggedName)
	})
}
