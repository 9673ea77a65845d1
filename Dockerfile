# The build stage runs on the builder's own platform and cross-compiles.
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X github.com/prometheus/common/version.Version=$VERSION" -o /out/retry-exporter ./cmd/retry-exporter
RUN mkdir /out/state

FROM scratch
COPY --from=build /out/retry-exporter /usr/bin/retry-exporter
COPY --from=build --chown=65532:65532 /out/state /var/lib/retry-exporter
ENV STATE_DIRECTORY=/var/lib/retry-exporter
VOLUME /var/lib/retry-exporter
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10183
ENTRYPOINT ["/usr/bin/retry-exporter"]
