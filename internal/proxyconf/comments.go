package proxyconf

// Comment is a comment, including its delimiters.
type Comment struct {
	Pos
	Text string
	// TargetLine is the line that the comment applies to: its own if code precedes
	// it on that line, and otherwise the next line of code.
	TargetLine int
}

// CommentTracker records the comments of one file and sets their TargetLine.
type CommentTracker struct {
	metadata     *Metadata
	lastCodeLine int
	// pendingCount is the number of trailing entries of metadata.Comments that no
	// code has followed yet.
	pendingCount int
}

// NewCommentTracker returns a tracker that appends to l.Comments.
func (l *Loader) NewCommentTracker() *CommentTracker { return &CommentTracker{metadata: &l.Metadata} }

// AddComment records a comment that starts at pos.
func (t *CommentTracker) AddComment(pos Pos, text string) {
	t.metadata.Comments = append(t.metadata.Comments, Comment{Pos: pos, Text: text, TargetLine: pos.Line})
	if pos.Line != t.lastCodeLine {
		t.pendingCount++
	}
}

// MarkCodeLine records that line has code, which the pending comments apply to.
func (t *CommentTracker) MarkCodeLine(line int) {
	for comments := t.metadata.Comments; t.pendingCount > 0; t.pendingCount-- {
		comments[len(comments)-t.pendingCount].TargetLine = line
	}
	t.lastCodeLine = line
}
