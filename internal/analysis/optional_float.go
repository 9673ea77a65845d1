package analysis

import (
	"math"
	"strconv"
)

// OptionalFloat is a measurement, which is NaN if it is unknown.
type OptionalFloat float64

// Unknown is the OptionalFloat without a value.
var Unknown = OptionalFloat(math.NaN())

// IsKnown reports whether f has a value.
func (f OptionalFloat) IsKnown() bool { return !math.IsNaN(float64(f)) }

// MarshalJSON encodes an unknown value as null.
func (f OptionalFloat) MarshalJSON() ([]byte, error) {
	if !f.IsKnown() {
		return []byte("null"), nil
	}
	return strconv.AppendFloat(nil, float64(f), 'g', 6, 64), nil
}

// keepIf returns f if condition is true, and Unknown otherwise.
func (f OptionalFloat) keepIf(condition bool) OptionalFloat {
	if condition {
		return f
	}
	return Unknown
}

// OrDefault returns f if it is known, and fallback otherwise.
func (f OptionalFloat) OrDefault(fallback OptionalFloat) OptionalFloat {
	if f.IsKnown() {
		return f
	}
	return fallback
}

// Divide returns numerator / denominator, or Unknown unless denominator is positive.
func Divide[N uint32 | uint64 | float64 | OptionalFloat](numerator, denominator N) OptionalFloat {
	return (OptionalFloat(numerator) / OptionalFloat(denominator)).keepIf(denominator > 0)
}

// computeAmplification returns attempts divided by first attempts at the retry ratio.
func computeAmplification(ratio OptionalFloat) OptionalFloat { return Divide(1, 1-ratio) }

// ConvertCount returns *count, or Unknown if count is nil.
func ConvertCount(count *uint64) OptionalFloat {
	if count == nil {
		return Unknown
	}
	return OptionalFloat(*count)
}
