package varnish

import (
	"cmp"
	"strconv"
	"strings"
)

// value is the abstract value of a VCL expression. The zero value is unknown.
type value struct {
	kind   kind
	text   string
	number float64
}

type kind uint8

const (
	kindUnknown kind = iota
	kindUnset
	kindString
	// kindNumber is also a duration in seconds, or a boolean as 0 or 1.
	kindNumber
	// kindBackend is a backend or a director, whose name is the text.
	kindBackend
)

func newString(s string) value  { return value{kind: kindString, text: s} }
func newNumber(n float64) value { return value{kind: kindNumber, number: n} }

func newBackendValue(name string) value { return value{kind: kindBackend, text: name} }

func newBool(isTrue bool) value {
	if isTrue {
		return newNumber(1)
	}
	return newNumber(0)
}

func (v value) isTrue() bool  { return v.kind == kindString || v.kind == kindNumber && v.number > 0 }
func (v value) isFalse() bool { return v.kind != kindUnknown && v.kind != kindBackend && !v.isTrue() }

func (v value) negate() value {
	if !v.isTrue() && !v.isFalse() {
		return value{}
	}
	return newBool(v.isFalse())
}

func (v value) applyOr(other value) value {
	if v.isTrue() || other.isTrue() {
		return newBool(true)
	}
	if v.isFalse() && other.isFalse() {
		return newBool(false)
	}
	return value{}
}

// convertToString converts as VCL does when it sets a header.
func (v value) convertToString() value {
	switch v.kind {
	case kindNumber:
		return newString(strconv.FormatFloat(v.number, 'f', -1, 64))
	case kindBackend: // a director's name can be that of a member
		return value{}
	}
	return v
}

// evaluator evaluates one expression by recursive descent.
type evaluator struct {
	*interpreter
	state     *state
	remaining Expr
	depth     int
	// readsCounter is true if the expression has read the iteration counter.
	readsCounter bool
}

const maxExprDepth = 100

func (interp *interpreter) evaluateExpression(expr Expr, current *state) value {
	interp.stepCount += len(expr)
	e := evaluator{interpreter: interp, state: current, remaining: expr}
	if v := e.evaluateOr(); len(e.remaining) == 0 {
		return v
	}
	return value{}
}

func (e *evaluator) acceptWord(word string) bool {
	if e.remaining.Word(0) != word {
		return false
	}
	e.remaining = e.remaining[1:]
	return true
}

func (e *evaluator) evaluateOr() value {
	if e.depth++; e.depth > maxExprDepth {
		e.remaining = nil
	}
	v := e.evaluateAnd()
	for e.acceptWord("||") {
		v = v.applyOr(e.evaluateAnd())
	}
	e.depth--
	return v
}

func (e *evaluator) evaluateAnd() value {
	v := e.evaluateNot()
	for e.acceptWord("&&") {
		v = v.negate().applyOr(e.evaluateNot().negate()).negate()
	}
	return v
}

func (e *evaluator) evaluateNot() value {
	if e.acceptWord("!") {
		return e.evaluateComparison().negate()
	}
	return e.evaluateComparison()
}

func (e *evaluator) evaluateComparison() value {
	e.readsCounter = false
	start := e.remaining
	left := e.evaluateSum()
	switch operator := e.remaining.Word(0); operator {
	case "==", "!=", "<", "<=", ">", ">=", "~", "!~":
		e.acceptWord(operator)
		readsCounter := e.readsCounter
		result := e.compareValues(left, operator, e.evaluateSum())
		if key, isNegated := getConditionKey(start[:len(start)-len(e.remaining)]); key != "" && result.kind == kindUnknown {
			if result = e.state.variables[key]; isNegated {
				result = result.negate()
			}
		}
		e.hasUnknownBound = e.hasUnknownBound || result.kind == kindUnknown && (readsCounter || e.readsCounter)
		return result
	}
	return left
}

func (interp *interpreter) compareValues(left value, operator string, right value) value {
	switch {
	case left.kind == kindUnknown || right.kind == kindUnknown:
		return value{}
	case operator == "!=":
		return interp.compareValues(left, "==", right).negate()
	case operator == "!~":
		return interp.compareValues(left, "~", right).negate()
	case left.kind == kindBackend && right.kind == kindBackend:
		return interp.compareBackends(left.text, right.text)
	case left.kind == kindBackend || right.kind == kindBackend:
		return value{}
	case operator == "~":
		return interp.matchPattern(left.convertToString().text, right.text)
	case left.kind == kindUnset || right.kind == kindUnset:
		return newBool(false)
	}
	order := cmp.Compare(left.convertToString().text, right.convertToString().text)
	if left.kind == kindNumber && right.kind == kindNumber {
		order = cmp.Compare(left.number, right.number)
	}
	return newBool(order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && strings.HasSuffix(operator, "="))
}

func (interp *interpreter) matchPattern(subject, pattern string) value {
	interp.stepCount += (len(subject) + 1) * len(pattern) / 64
	compiled := interp.patterns.Compile(pattern)
	if compiled == nil {
		return value{}
	}
	return newBool(compiled.MatchString(subject))
}

// evaluateSum evaluates only addition, which is sufficient for a counter.
func (e *evaluator) evaluateSum() value {
	v := e.evaluateOperand()
	for {
		operator := e.remaining.Word(0)
		if len(operator) != 1 || !strings.ContainsAny(operator, "+-*/%") {
			return v
		}
		e.acceptWord(operator)
		if other := e.evaluateOperand(); operator == "+" && v.kind == kindNumber && other.kind == kindNumber {
			v.number += other.number
		} else {
			v = value{}
		}
	}
}

func (e *evaluator) evaluateOperand() value {
	if len(e.remaining) == 0 {
		return value{}
	}
	if d, ok := e.remaining[:min(2, len(e.remaining))].ParseDuration(); ok {
		e.remaining = e.remaining[2:]
		return newNumber(d.Seconds())
	}
	token := e.remaining[0]
	switch e.remaining = e.remaining[1:]; {
	case token.IsString:
		return newString(token.Text)
	case token.Is("("):
		v := e.evaluateOr()
		e.acceptWord(")")
		return v
	case e.acceptWord("("):
		return e.evaluateCall(token.Text)
	case e.backends[token.Text] != nil:
		return newBackendValue(token.Text)
	case token.Is("true") || token.Is("false"):
		return newBool(token.Is("true"))
	case token.Text[0] >= '0' && token.Text[0] <= '9':
		n, _ := strconv.ParseFloat(token.Text, 64) // the lexer accepts only digits here
		return newNumber(n)
	}
	name := getStateKey(token.Text)
	e.readsCounter = e.readsCounter || name == e.loop.counter
	return e.readVariable(name, e.state)
}

func (e *evaluator) evaluateCall(function string) value {
	var args []value
	for len(e.remaining) > 0 && !e.acceptWord(")") {
		args = append(args, e.evaluateOr())
		_ = e.acceptWord(",") || e.acceptWord("=")
	}
	args = append(args, value{}, value{})
	isThrottleActive := e.isThrottled && e.attemptCount > 0
	switch method := function[strings.LastIndexByte(function, '.')+1:]; {
	case (method == "is_denied" || method == "blocked") && isThrottleActive:
		return newBool(true)
	case method == "remaining" && isThrottleActive:
		return newNumber(0)
	case method == "backend":
		return newBackendValue(getObjectName(function))
	case method == "get" || method == "get_int": // a VMOD variable may be the attempt counter
		e.readsCounter = true
	case function == "std.tolower" && args[0].kind == kindString:
		return newString(strings.ToLower(args[0].text))
	case function == "std.toupper" && args[0].kind == kindString:
		return newString(strings.ToUpper(args[0].text))
	case function == "std.integer" && args[0].kind != kindUnknown:
		if n, err := strconv.Atoi(args[0].convertToString().text); err == nil {
			return newNumber(float64(n))
		}
		return args[1]
	}
	return value{}
}

// normalizeVariable maps a client-side variable and its backend-side copy to one name:
// bereq.method becomes req.method.
func normalizeVariable(name string) string {
	object, field, _ := strings.Cut(name, ".")
	switch object {
	case "bereq", "req_top":
		object = "req"
	case "beresp", "obj":
		object = "resp"
	}
	return object + "." + strings.ToLower(field)
}
