//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/envoy"
	"retry-exporter/parsers/nginx"
)

// These tests run what the pods would run, as plain processes with other paths and ports.

func (p kubePod) findContainer(t *testing.T, name string) kubeContainer {
	t.Helper()
	all := slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
	i := slices.IndexFunc(all, func(c kubeContainer) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("the pod has no container %s", name)
	}
	return all[i]
}

// startSidecar checks that the chart would scrape a pod's exporter, and starts it.
func startSidecar(t *testing.T, pod kubePod) *harness.Exporter {
	t.Helper()
	monitor, container := renderChart(t, "--set=mode=sidecar").findObject(t, "PodMonitor").Spec, pod.findContainer(t, "retry-exporter")
	if label := monitor.Selector.MatchExpressions[0].Key; pod.Metadata.Labels[label] == "" {
		t.Errorf("the pod lacks the label %s", label)
	}
	expectEqual(t, "the sidecar's port", monitor.Endpoints[0].Port, container.Ports[0].Name)
	return harness.StartExporter(t, harness.ExporterOptions{Args: container.Args})
}

// startDaemon starts the chart's exporter, with the node's and its own files under root.
func startDaemon(t *testing.T, root string, flags ...string) *harness.Exporter {
	t.Helper()
	release := renderChart(t, flags...)
	paths := strings.NewReplacer("/var/log/", root+"/var/log/", "/etc/", root+"/etc/", "/var/lib/", root+"/var/lib/")
	for name, text := range release.findObject(t, "ConfigMap").Data {
		harness.WriteFile(t, root+"/etc/retry-exporter/"+name, paths.Replace(text))
	}
	args := strings.Fields(paths.Replace(strings.Join(release.findObject(t, "DaemonSet").Spec.Template.findContainer(t, "retry-exporter").Args, " ")))
	harness.RunCommand(t, harness.GetExporterBinary(t), append(args, "--config.check")...)
	return harness.StartExporter(t, harness.ExporterOptions{Args: args})
}

// writeContainerLog writes lines as a container runtime does.
func writeContainerLog(t *testing.T, path, lines string) {
	var log strings.Builder
	for line := range strings.Lines(lines) {
		log.WriteString("2030-05-06T07:08:09.123456789Z stdout F " + line)
	}
	harness.WriteFile(t, path, log.String())
}

// startIngress starts an nginx that has the variables of ingress-nginx.
func startIngress(t *testing.T, origin *harness.Origin, logs string) *harness.Nginx {
	return harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(`
		map $request_uri $loggable { default 1; }
		` + logs + formatUpstreamBlock("upstream_balancer", origin) + `
		server {
			listen {{listen}};
			location / {
				set $req_id $request_id;
				set $proxy_upstream_name shop-cart-80;
				set $proxy_alternative_upstream_name "";
				proxy_pass http://upstream_balancer;
				proxy_next_upstream http_503;
			}
		}`)})
}

func TestDeployDaemonSetReadsIngressNginx(t *testing.T) {
	t.Parallel()
	root, origin := harness.MakeTempDir(t), startRetriedOrigin(t)
	exporter := startDaemon(t, root)
	ingress := startIngress(t, origin, "log_format upstreaminfo '"+nginx.Ingress+"'; access_log {{dir}}/stdout upstreaminfo;")
	sendRequests(t, ingress.URL, 20)
	ingress.Stop()
	lines := "I0506 07:08:09.123456       7 controller.go:216] \"Backend successfully reloaded\"\n" + harness.ReadFile(t, ingress.Dir+"/stdout")
	writeContainerLog(t, root+"/var/log/pods/shop_operator-5d8f7-x2x9k_41aa/controller/0.log", lines) // Not an ingress.
	writeContainerLog(t, root+"/var/log/pods/edge_public-ingress-nginx-controller-7c6f4-b8kqz_9f1c/controller/0.log", lines)
	expectOriginCounts(t, exporter, origin.Deliveries(), "origin=shop-cart-80")
}

func findFreeUDPAddr(t *testing.T) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return conn.LocalAddr().String()
}

func TestDeploySidecarForIngressNginx(t *testing.T) {
	t.Parallel()
	values := decodeYAML[struct {
		Controller struct {
			PodLabels  map[string]string `yaml:"podLabels"`
			Config     map[string]string
			Containers []kubeContainer `yaml:"extraInitContainers"`
		}
	}](t, readRepoFile(t, "deploy/kubernetes/ingress-nginx/values.yaml", "127.0.0.1:10184", findFreeUDPAddr(t)))[0].Controller
	snippet := values.Config["http-snippet"]
	expectContains(t, "http-snippet", snippet, "'"+strings.Replace(nginx.RecommendedText, "$proxy_host", "$proxy_upstream_name", 1)+"'")

	var pod kubePod
	pod.Metadata.Labels, pod.Spec.InitContainers = values.PodLabels, values.Containers
	exporter, origin := startSidecar(t, pod), startRetriedOrigin(t)
	sendRequests(t, startIngress(t, origin, snippet).URL, 20)
	expectOriginCounts(t, exporter, origin.Deliveries(), "origin=shop-cart-80")
}

func TestDeployRecipesForIstio(t *testing.T) {
	t.Parallel()
	mesh := decodeYAML[map[string]map[string]string](t, readRepoFile(t, "deploy/kubernetes/istio/istiod-values.yaml"))[0]["meshConfig"]
	expectEqual(t, "accessLogFormat", envoy.RetryJSONFormat, strings.TrimSpace(mesh["accessLogFormat"]))

	root := harness.MakeTempDir(t)
	podLogs := root + "/var/log/pods/shop_cart-5d8f7-x2x9k_41aa"
	patch := decodeYAML[kubeObject](t, readRepoFile(t, "deploy/kubernetes/istio/sidecar-patch.yaml", "/var/log/pod/", podLogs+"/"))[0]
	exporters := []*harness.Exporter{
		startSidecar(t, patch.Spec.Template),
		startDaemon(t, root, "--values="+harness.GetRepoPath(t, "deploy/kubernetes/istio/daemonset-values.yaml")),
	}
	const origin = "outbound|80||pay.shop.svc.cluster.local"
	writeContainerLog(t, podLogs+"/istio-proxy/0.log", "2030-05-06T07:08:08.000000Z\tinfo\tEnvoy proxy is ready\n"+
		`{"attempt":"3","attempts":3,"cluster":"`+origin+`;","code":200,"details":"via_upstream","first_byte_ms":61,"flags":"-",`+
		`"host":"192.0.2.7:8080","id":"a1","key":null,"method":"GET","path":"/","pool_ms":0,"rx_ms":0,`+
		`"start_time":"2030-05-06T07:08:09.000Z","timeout_retry":null,"total_ms":62,"tx_ms":50,"type":"DownstreamEnd"}`+"\n")
	for _, exporter := range exporters {
		exporter.Await(func() error { return exporter.Scrape().Expect(2, metrics.OriginRetries, "origin="+origin) })
		if err := exporter.Scrape().Expect(0, metrics.ParseErrors); err != nil {
			t.Error(err)
		}
	}
}

func TestDeploySidecarForVarnish(t *testing.T) {
	t.Parallel()
	dir, addr, origin := harness.MakeTempDir(t), harness.ReserveAddr(t), startRetriedOrigin(t)
	harness.WriteFile(t, dir+"/varnishncsa.format", readRepoFile(t, "deploy/varnish/varnishncsa.format"))
	harness.WriteFile(t, dir+"/default.vcl", "vcl 4.1;\n"+harness.FormatVarnishBackend("app", origin.Addrs[0])+`
		sub vcl_recv { if (req.url == "/ping") { return (synth(200)); } }
		sub vcl_backend_response { if (beresp.status == 503) { return (retry); } }`)
	pod := decodeYAML[kubeObject](t, readRepoFile(t, "deploy/kubernetes/varnish/deployment.yaml",
		"/run/retry", dir, "/etc/varnish", dir, "/var/lib/varnish", dir,
		// Root's varnishd would jail itself, which the pod's does not.
		"[varnishd,", fmt.Sprintf("[%s, -j, none,", harness.FindProgram(t, "varnishd", "varnish")), `":8080"`, `"`+addr+`"`))[0].Spec.Template
	startContainer := func(name string) *harness.Process {
		container := pod.findContainer(t, name)
		cmd := exec.Command(container.Command[0], container.Command[1:]...)
		cmd.Env = os.Environ()
		for _, variable := range container.Env {
			cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
		}
		return harness.StartProcess(t, cmd)
	}

	expectEqual(t, "make-pipe's exit code", 0, startContainer("make-pipe").Wait(time.Minute))
	exporter := startSidecar(t, pod)
	startContainer("varnishncsa")
	startContainer("varnish").Await(func() error {
		if response, err := http.Get("http://" + addr + "/ping"); err == nil {
			response.Body.Close()
		}
		if n, _ := exporter.Scrape().Sum(metrics.EdgeRequests); n == 0 {
			return errors.New("no line has reached the exporter")
		}
		return nil
	})

	// The pipe buffers the lines that are logged while the exporter is stopped.
	exporter.Stop()
	sendRequests(t, "http://"+addr, 20)
	expectOriginCounts(t, startSidecar(t, pod), origin.Deliveries())
}
