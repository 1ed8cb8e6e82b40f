package doc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ParseJSON reads one JSON value, keeping the order of its keys and the spelling of its numbers.
func ParseJSON(data []byte) (*Node, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return readJSON(decoder, 0)
}

func readJSON(decoder *json.Decoder, depth int) (*Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Delim:
		if depth >= MaxNesting {
			return nil, fmt.Errorf("it is nested more than %d deep", MaxNesting)
		}
		return readCollection(decoder, token, depth+1)
	case string:
		return Scalar(Pos{}, token, true), nil
	case nil:
		return Scalar(Pos{}, "null", false), nil
	default:
		return Scalar(Pos{}, fmt.Sprint(token), false), nil
	}
}

func readCollection(decoder *json.Decoder, opening json.Delim, depth int) (*Node, error) {
	var parts []*Node
	for decoder.More() {
		part, err := readJSON(decoder, depth)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	if opening == '[' {
		return &Node{Kind: List, Items: parts}, nil
	}
	n := &Node{Kind: Map}
	seen := map[string]bool{}
	for i := 0; i+1 < len(parts); i += 2 {
		if seen[parts[i].Text] {
			return nil, fmt.Errorf("the key %q is repeated", parts[i].Text)
		}
		seen[parts[i].Text] = true
		n.Entries = append(n.Entries, Entry{parts[i], parts[i+1]})
	}
	return n, nil
}

// AppendJSON appends the tree as JSON.
func (n *Node) AppendJSON(out []byte) []byte {
	switch n.Kind {
	case List:
		out = append(out, '[')
		for i, item := range n.Items {
			out = item.AppendJSON(appendComma(out, i))
		}
		return append(out, ']')
	case Map:
		out = append(out, '{')
		for i, entry := range n.Entries {
			out = append(appendString(appendComma(out, i), entry.Key.Text), ':')
			out = entry.Value.AppendJSON(out)
		}
		return append(out, '}')
	case Null:
		return append(out, "null"...)
	case Bool:
		return append(out, strings.ToLower(n.Text)...)
	case Number:
		if json.Valid([]byte(n.Text)) {
			return append(out, n.Text...)
		}
		number, _ := ParseNumber(n.Text) // JSON has no 007, +1 or .5
		return strconv.AppendFloat(out, number, 'f', -1, 64)
	default:
		return appendString(out, n.Text)
	}
}

func appendComma(out []byte, index int) []byte {
	if index > 0 {
		return append(out, ',')
	}
	return out
}

func appendString(out []byte, text string) []byte {
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
