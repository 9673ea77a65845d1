package parsers

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"
)

// A RedactPathFunc returns the value that a checkpoint stores in place of a request's path.
type RedactPathFunc func(path []byte) []byte

// stateOptions are part of the checkpoint format. So are the field names of [Attempt],
// [Rejection] and [Fetch], and the values of every enumeration that a joiner stores.
var stateOptions = json.JoinOptions(json.OmitZeroStructFields(true), jsonv1.FormatDurationAsNano(true))

// StoredField binds a name in a checkpoint to the variable that Pointer points to.
type StoredField struct {
	Name    string
	Pointer any
}

// StoredFields is the JSON object of a value with unexported fields. One list serves both
// encoding and decoding. Zero values are omitted.
type StoredFields []StoredField

// BindField returns the field with that name and variable.
func BindField[T any](name string, variable *T) StoredField { return StoredField{name, variable} }

// Marshal returns the JSON object.
func (fields StoredFields) Marshal() ([]byte, error) { return json.Marshal(fields, stateOptions) }

// Unmarshal assigns the members of the JSON object state to the bound variables.
func (fields StoredFields) Unmarshal(state []byte) error {
	return json.Unmarshal(state, &fields, stateOptions)
}

// MarshalJSONTo implements [json.MarshalerTo].
func (fields StoredFields) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, field := range fields {
		if value := reflect.ValueOf(field.Pointer).Elem(); value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0 {
			continue
		}
		if err := encoder.WriteToken(jsontext.String(field.Name)); err != nil {
			return err
		}
		if err := json.MarshalEncode(encoder, field.Pointer); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndObject)
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (fields StoredFields) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if token, err := decoder.ReadToken(); err != nil {
		return err
	} else if token.Kind() != '{' {
		return fmt.Errorf("expected a JSON object, got %v", token.Kind())
	}
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		index := slices.IndexFunc(fields, func(field StoredField) bool { return field.Name == name })
		if index < 0 {
			return fmt.Errorf("unknown field %q", name)
		}
		if err := json.UnmarshalDecode(decoder, fields[index].Pointer); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}
