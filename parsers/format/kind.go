package format

import "math"

// Kind is the syntax of a field's values.
type Kind uint8

// Every kind also accepts "-" and the empty string, which mean unset.
const (
	// Text is any bytes. It ends at the first occurrence of the following literal for
	// which the rest of the line matches.
	Text Kind = iota
	// Word is Text with no space, tab or double quote.
	Word
	// Int is a non-negative integer.
	Int
	// Decimal is a signed number with an optional fraction, such as seconds. Its Num is
	// scaled by 1e9, so seconds become nanoseconds.
	Decimal
	// IntList, DecimalList and AddressList are Nginx's upstream lists, whose elements
	// are separated by ", " and " : ".
	IntList
	DecimalList
	AddressList
)

func (k Kind) String() string {
	return [...]string{"text", "a word", "an integer", "a number",
		"a list of integers", "a list of numbers", "a list of addresses"}[k]
}

// Unset is the Num of a value that is "-" or empty.
const Unset = math.MinInt64

// ParseNumber parses all of b as an Int or a Decimal. It is for values that a Matcher
// has not parsed.
func ParseNumber(b []byte, kind Kind) (n int64, ok bool) {
	var end int
	if kind == Decimal {
		n, end = scanDecimal(b, 0)
	} else {
		n, end = scanInt(b, 0)
	}
	return n, end == len(b)
}

// IsUnset reports whether a text value is unset.
func IsUnset(b []byte) bool { return len(b) == 0 || len(b) == 1 && b[0] == '-' }

var fractionScales = [...]int64{1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1}

// scanInt parses the integer at b[start:] and returns it with its end index. On
// overflow the end index is start, so that the match fails.
func scanInt(b []byte, start int) (int64, int) {
	n, i := scanDigits(b, start)
	if uint(i-start-1) < 18 {
		return n, i
	}
	if start < len(b) && b[start] == '-' {
		start++
	}
	return Unset, start
}

// scanDecimal is like scanInt, and returns the value scaled by 1e9.
func scanDecimal(b []byte, start int) (int64, int) {
	i, sign := start, int64(1)
	if uint(i) < uint(len(b)) && b[i] == '-' {
		i, sign = i+1, -1
	}
	n, pointIndex := scanDigits(b, i)
	switch {
	case pointIndex == i:
		return Unset, i
	case pointIndex-i > 18 || n >= math.MaxInt64/int64(1e9):
		return Unset, start
	case uint(pointIndex) >= uint(len(b)) || b[pointIndex] != '.':
		return n * sign * 1e9, pointIndex
	}
	fraction, end := scanDigits(b, pointIndex+1)
	fractionDigits := end - pointIndex - 1
	if fractionDigits == 0 {
		end = pointIndex
	} else if fractionDigits > 9 {
		fraction, _ = scanDigits(b[:pointIndex+10], pointIndex+1)
		fractionDigits = 9
	}
	return (n*1e9 + fraction*fractionScales[fractionDigits]) * sign, end
}

func scanDigits(b []byte, i int) (n int64, end int) {
	for ; uint(i) < uint(len(b)); i++ {
		digit := int64(b[i]) - '0'
		if uint64(digit) > 9 {
			break
		}
		n = n*10 + digit
	}
	return n, i
}
