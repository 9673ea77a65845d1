# `make package` writes a .deb and an .rpm for each architecture into $(DIST).
# The Makefile that includes this gives VERSION and LDFLAGS.

DIST ?= dist
PACKAGE_ARCHES ?= amd64 arm64
PACKAGE_MAINTAINER ?= The retry-exporter project
PACKAGE_STAGE ?= .tools/package

# dpkg and rpm allow no hyphen, and sort ~ before a release: v1.2.0-rc1 is 1.2.0~rc1.
PACKAGE_VERSION = $(subst -,~,$(patsubst v%,%,$(VERSION)))

package_build = CGO_ENABLED=0 go build -trimpath -ldflags "-s -w $(LDFLAGS)"
package_nfpm = PACKAGE_ARCH=$* PACKAGE_VERSION='$(PACKAGE_VERSION)' PACKAGE_STAGE='$(PACKAGE_STAGE)' \
	PACKAGE_MAINTAINER='$(PACKAGE_MAINTAINER)' \
	go tool -modfile=tools/nfpm/go.mod nfpm package --config deploy/package/nfpm.yaml --target '$(DIST)'
package_targets = $(addprefix package-,$(PACKAGE_ARCHES))

.PHONY: package package-completions $(package_targets)

package: $(package_targets)

$(package_targets): package-%: package-completions
	mkdir -p '$(DIST)'
	GOOS=linux GOARCH=$* $(package_build) -o '$(PACKAGE_STAGE)/$*/retry-exporter' ./cmd/retry-exporter
	$(package_nfpm) --packager deb
	$(package_nfpm) --packager rpm

package-completions:
	$(package_build) -o '$(PACKAGE_STAGE)/retry-exporter' ./cmd/retry-exporter
	'$(PACKAGE_STAGE)/retry-exporter' --completion-script-bash > '$(PACKAGE_STAGE)/completion.bash'
	'$(PACKAGE_STAGE)/retry-exporter' --completion-script-zsh > '$(PACKAGE_STAGE)/completion.zsh'
