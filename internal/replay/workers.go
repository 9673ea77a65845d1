package replay

import (
	"sync"

	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
)

// filePass is the state of reading one file. Each worker reads a block, decodes it concurrently
// with the others, and then counts it in block order.
type filePass struct {
	*Replay
	file     *pendingFile
	sequence *pipeline.FileSequence

	mu sync.Mutex
	// lastBlockDone is closed once every block read so far has been counted.
	lastBlockDone chan struct{}
	blockCount    uint
}

// readBlock returns the next block, or nil at EOF or on error. The caller counts it after
// previousDone is closed, and then closes done.
func (p *filePass) readBlock(buf []byte) (block []byte, blockNumber uint, previousDone <-chan struct{}, done chan<- struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.file
	if block, f.firstBlock = f.firstBlock, nil; block == nil && f.Err == nil {
		block, f.Err = f.reader.Next(buf)
	}
	if block == nil {
		return nil, 0, nil, nil
	}
	if p.Progress != nil {
		p.Progress(p.bytesRead+f.reader.BytesRead(), p.totalBytes)
	}
	previousDone, p.lastBlockDone = p.lastBlockDone, make(chan struct{})
	p.blockCount++
	return block, p.blockCount, previousDone, p.lastBlockDone
}

type worker struct {
	batch pipeline.Batch
	buf   []byte
	// streamFormat is the stream's format after the worker's last batch.
	streamFormat *proxy.Format
}

func (w *worker) processBlocks(p *filePass) {
	for {
		block, blockNumber, previousDone, done := p.readBlock(w.buf)
		if block == nil {
			return
		}
		w.buf = block
		if pipeline.IsRefinementDue(w.streamFormat, blockNumber) {
			<-previousDone
			p.sequence.RefineFormat(block)
			w.streamFormat = p.sequence.StreamFormat()
		}
		rest := w.batch.DecodeLines(w.streamFormat, block, replayBatchSize)
		<-previousDone
		for w.countBatch(p); len(rest) > 0; w.countBatch(p) {
			rest = w.batch.DecodeLines(w.streamFormat, rest, replayBatchSize)
		}
		close(done)
	}
}

func (w *worker) countBatch(p *filePass) {
	p.file.Add(p.sequence.CountBatch(&w.batch))
	w.streamFormat = p.sequence.StreamFormat()
}
