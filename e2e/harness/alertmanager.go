//go:build e2e

package harness

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Notification is one call of the webhook.
type Notification struct {
	At   time.Time `json:"-"`
	Path string    `json:"-"` // What follows {{webhook}} in the receiver's URL.
	Body string    `json:"-"` // As it was sent.

	Receiver     string            `json:"receiver"`
	Status       string            `json:"status"` // firing or resolved
	GroupLabels  map[string]string `json:"groupLabels"`
	CommonLabels map[string]string `json:"commonLabels"`
	Alerts       []NotifiedAlert   `json:"alerts"`
}

// NotifiedAlert is one alert in a notification.
type NotifiedAlert struct {
	Status      string            `json:"status"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// Alertmanager is a running Alertmanager, and a webhook that records what it sends.
type Alertmanager struct {
	*Process
	Addr string
	URL  string

	mu            sync.Mutex
	notifications []Notification
}

const immediateRouteConfig = `route: {receiver: webhook, group_by: ["..."], group_wait: 0s, group_interval: 1s}
receivers: [{name: webhook, webhook_configs: [{url: "{{webhook}}"}]}]
`

// StartAlertmanager starts Alertmanager. In its config, {{webhook}} stands for
// the recorder's URL. With an empty config, it sends each alert there at once.
func StartAlertmanager(t testing.TB, config string) *Alertmanager {
	t.Helper()
	a := &Alertmanager{Addr: ReserveAddr(t)}
	a.URL = "http://" + a.Addr
	dir := MakeTempDir(t)
	config = strings.ReplaceAll(cmp.Or(config, immediateRouteConfig), "{{webhook}}", "http://"+StartHTTPServer(t, a.recordNotification))
	a.Process = StartProcess(t, exec.Command(FindProgram(t, "prometheus-alertmanager", "prometheus-alertmanager"),
		"--config.file="+WriteFile(t, filepath.Join(dir, "alertmanager.yml"), config),
		"--storage.path="+dir, "--web.listen-address="+a.Addr, "--cluster.listen-address="))
	a.awaitOK(a.URL + "/-/ready")
	return a
}

// Notifications returns the calls of the webhook so far, in order.
func (a *Alertmanager) Notifications() []Notification {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.notifications)
}

func (a *Alertmanager) recordNotification(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	notification := Notification{At: time.Now(), Path: r.URL.Path, Body: string(body)}
	if err = cmp.Or(err, json.Unmarshal(body, &notification)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest) // Shows in Alertmanager's log.
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.notifications = append(a.notifications, notification)
}
