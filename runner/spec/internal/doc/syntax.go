package doc

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

var errorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// explain turns the YAML parser's error into faults with a place and a remedy.
func explain(err error, decoder *yaml.Decoder, lines [][]rune) []Fault {
	cause := errorPrefix.ReplaceAllString(err.Error(), "")
	has := func(part string) bool { return strings.Contains(cause, part) }
	pos, start := mark(decoder, "parser", "problem_mark"), mark(decoder, "parser", "context_mark")
	line := lineAt(lines, pos.Line)
	before := string(line[:min(pos.Column-1, len(line))])
	after := strings.TrimPrefix(string(line), before)
	remedy := "check the indentation and the quotes here"
	switch {
	case has("unknown anchor"):
		pos = mark(decoder, "event", "start_mark")
		remedy = "define it above with &name, or quote a value that starts with *"
	case has("tab character") || strings.HasPrefix(after, "\t"):
		return tabFaults(pos, lines)
	case strings.HasPrefix(string(line), "```"):
		cause, remedy = "this is a Markdown code fence", "remove the lines that start with ```"
	case noBreakSpace(lines, pos).Line > 0:
		pos, cause, remedy = noBreakSpace(lines, pos), "this is a no-break space, as pasted from a web page", "type a plain space"
	case has("expected ','") && strings.HasSuffix(before, "$"):
		pos.Column--
		cause, remedy = "inside [...] or {...}, YAML needs ${{ }} quoted", `write "${{ name }}"`
	case has("expected ','") && pos.Line == start.Line && strings.IndexAny(after, "?[{") == 0:
		cause = "inside [...] or {...}, a value that holds " + after[:1] + " needs quotes"
		remedy = "put it in single quotes, or give each key a line of its own"
	case has("expected ','"):
		pos, remedy = start, "close this bracket, and quote any value in it that holds one of [ ] { } , ? : #"
	case has("end of stream"), has("document indicator"):
		pos, cause, remedy = start, "this quote is never closed", "close it"
	case has("expected ':'"):
		pos, remedy = start, "write key: value, with a space after the colon"
	case has("mapping values are not allowed"):
		remedy = `quote a value that holds ": ", or line this key up with its neighbours`
	case has("escape"), has("hexdecimal"):
		remedy = "put text with backslashes in single quotes"
	case has("cannot start any token"), has("alphabetic or numeric"):
		remedy = "quote a value that starts with one of [ { @ ` % * &"
	case has("expected key"), has("'-' indicator"):
		remedy = "line this up with its neighbours; if a value starts with a quote or a bracket, quote all of it"
	case has("exceeded max depth"):
		remedy = "nest lists and maps less deeply"
	}
	return []Fault{{pos, "invalid YAML: " + cause, remedy}}
}

// mark reads a position out of the decoder. Its errors have no column, and often the line of the enclosing block.
func mark(decoder *yaml.Decoder, path ...string) Pos {
	field := reflect.ValueOf(decoder)
	for _, name := range append([]string{"parser"}, path...) {
		if field = reflect.Indirect(field).FieldByName(name); !field.IsValid() {
			return Pos{1, 1}
		}
	}
	return Pos{int(field.FieldByName("line").Int()) + 1, int(field.FieldByName("column").Int()) + 1}
}

// tabFaults reports the tab at which the parser stopped, and each later line that starts with one.
func tabFaults(first Pos, lines [][]rune) []Fault {
	const cause, remedy = "invalid YAML: a tab is used as indentation", "indent with spaces"
	first.Column = max(slices.Index(lineAt(lines, first.Line), '\t')+1, 1)
	faults := []Fault{{first, cause, remedy}}
	for i := first.Line; i < len(lines); i++ {
		if len(lines[i]) > 0 && lines[i][0] == '\t' {
			faults = append(faults, Fault{Pos{i + 1, 1}, cause, remedy})
		}
	}
	return faults
}

// noBreakSpace finds one that stands where YAML needs a space, at the error or on the line above, or returns no place.
func noBreakSpace(lines [][]rune, near Pos) Pos {
	for number := near.Line - 1; number <= near.Line; number++ {
		line := lineAt(lines, number)
		if i := slices.Index(line, '\u00a0'); i == 0 || i > 0 && strings.ContainsRune(" :-", line[i-1]) {
			return Pos{number, i + 1}
		}
	}
	return Pos{}
}

func lineAt(lines [][]rune, number int) []rune {
	if number < 1 || number > len(lines) {
		return nil
	}
	return lines[number-1]
}
