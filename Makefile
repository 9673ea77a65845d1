VERSION ?= 0.2.0
REVISION := $(shell git rev-parse --short HEAD 2>/dev/null)
STAMP := github.com/prometheus/common/version
LDFLAGS := -X $(STAMP).Version=$(VERSION) -X $(STAMP).Revision=$(REVISION)
FUZZTIME ?= 1m
GOLANGCI_LINT = $(shell go tool -C tools/golangci-lint -n golangci-lint)
SCRIPTS = $(shell git ls-files '*.js')
GRAFANA_MODULES := e2e/grafana/node_modules/.package-lock.json

# These tests mostly wait, so more of them run at once than there are cores.
# Go's test cache cannot see changes to the servers.
E2E := go test -tags e2e -count=1 -parallel 6 -timeout 45m

.PHONY: build test generate lint e2e storm fuzz bench soak profile

build:
	go build -ldflags '$(LDFLAGS)' ./cmd/retry-exporter

# With the profile, Go would compile every package a second time for the tests of the command.
test:
	go test -pgo=off ./...

generate:
	go test ./rules ./docs -update
	go generate ./dashboards
	go test -pgo=off ./cmd/retry-exporter -parallel 32 -update

$(GRAFANA_MODULES): e2e/grafana/package-lock.json
	npm ci --prefix e2e/grafana --ignore-scripts --no-audit --no-fund

lint: $(GRAFANA_MODULES)
	go vet -tags e2e ./...
	$(GOLANGCI_LINT) run ./...
	cd e2e/envoyproto && go vet ./... && $(GOLANGCI_LINT) run ./...
	biome ci --error-on-warnings --indent-style=space $(SCRIPTS) e2e/grafana/*.ts
	tsc --noEmit --allowJs --checkJs --strict --target es2024 $(SCRIPTS)
	tsc -p e2e/grafana
	shellcheck .ci/run $$(git ls-files '*.sh')

e2e: $(GRAFANA_MODULES)
	go test -C e2e/envoyproto -count=1 ./...
	$(E2E) -p 1 -skip '^TestStorm$$' ./rules ./internal/proxy ./e2e/...

storm:
	$(E2E) -v -run '^TestStorm$$' ./e2e

fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$package; \
		done; \
	done

bench:
	go run ./bench

soak:
	go run ./bench soak

# Go optimises the build by this profile. pprof rewrites it with a relative path to the binary.
profile:
	CGO_ENABLED=0 go test -trimpath -run '^$$' -bench EveryFormat -benchtime 3s -cpuprofile cpu.prof ./internal/traffic
	go tool pprof -proto -focus 'traffic_test\.scrape' -output cmd/retry-exporter/default.pgo traffic.test cpu.prof
	rm traffic.test cpu.prof

include deploy/package/package.mk
