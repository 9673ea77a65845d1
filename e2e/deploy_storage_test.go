//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"retry-exporter/e2e/harness"
)

// getImageStateDirectory returns the $STATE_DIRECTORY that the Dockerfile sets.
func getImageStateDirectory(t *testing.T) string {
	return regexp.MustCompile(`(?m)^ENV STATE_DIRECTORY=(.+)$`).FindStringSubmatch(readRepoFile(t, "Dockerfile"))[1]
}

// findStorageVolume returns the volume that the pod's exporter can write its checkpoints to.
func findStorageVolume(t *testing.T, pod kubePod) kubeVolume {
	t.Helper()
	for _, mount := range pod.findContainer(t, "retry-exporter").VolumeMounts {
		index := slices.IndexFunc(pod.Spec.Volumes, func(v kubeVolume) bool { return v.Name == mount.Name })
		if mount.MountPath == getImageStateDirectory(t) && !mount.ReadOnly && index >= 0 {
			return pod.Spec.Volumes[index]
		}
	}
	t.Fatalf("the exporter has no writable volume at %s", getImageStateDirectory(t))
	return kubeVolume{}
}

func TestDeployRecipesMountStorage(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"istio/sidecar-patch.yaml", "varnish/deployment.yaml"} {
		findStorageVolume(t, decodeYAML[kubeObject](t, readRepoFile(t, "deploy/kubernetes/"+path))[0].Spec.Template)
	}
	controller := decodeYAML[struct {
		Controller struct {
			Containers []kubeContainer `yaml:"extraInitContainers"`
			Volumes    []kubeVolume    `yaml:"extraVolumes"`
		}
	}](t, readRepoFile(t, "deploy/kubernetes/ingress-nginx/values.yaml"))[0].Controller
	var ingress kubePod
	ingress.Spec.InitContainers, ingress.Spec.Volumes = controller.Containers, controller.Volumes
	findStorageVolume(t, ingress)

	if volumes := loadComposeServices(t)["exporter"].Volumes; !slices.Contains(volumes, struct{ Type, Source, Target string }{"volume", "checkpoints", getImageStateDirectory(t)}) {
		t.Errorf("the volumes of Compose's exporter are %v", volumes)
	}
}

func TestDeployChartStoresCheckpointsOnTheNode(t *testing.T) {
	t.Parallel()
	pod := renderChart(t).findObject(t, "DaemonSet").Spec.Template
	expectEqual(t, "the hostPath", "/var/lib/retry-exporter/default_edge", findStorageVolume(t, pod).HostPath.Path)

	directory, args := t.TempDir(), pod.findContainer(t, "chown-storage").Args
	expectEqual(t, "the init container's directory", getImageStateDirectory(t), args[2])
	harness.RunCommand(t, harness.GetExporterBinary(t), args[0], args[1], directory)
	info, err := os.Stat(directory)
	if err != nil {
		t.Fatal(err)
	}
	expectEqual(t, "the directory's owner", 65532, info.Sys().(*syscall.Stat_t).Uid)

	pod = renderChart(t, "--set=storage.hostPath=").findObject(t, "DaemonSet").Spec.Template
	expectEqual(t, "the hostPath", "", findStorageVolume(t, pod).HostPath.Path)
	expectEqual(t, "init containers", 0, len(pod.Spec.InitContainers))
}
