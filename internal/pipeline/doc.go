// Package pipeline carries lines from inputs through a proxy's decoder and
// joiner into an aggregator. Every command that counts goes through it.
package pipeline
