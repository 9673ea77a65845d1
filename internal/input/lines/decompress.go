package lines

// Read reads the decompressed bytes without splitting them. Do not mix it with Next.
func (r *Reader) Read(p []byte) (int, error) { return r.content.Read(p) }
