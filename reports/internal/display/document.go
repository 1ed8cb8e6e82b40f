package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Document is a short report. Its text is raw: each writer makes it safe for its own medium.
type Document struct {
	Title    string
	Sections []Section
}

// Section has any of a heading, lines, a table and some output, in that order.
type Section struct {
	Heading string
	Lines   []string
	Header  []string
	Rows    [][]string
	Output  string
}

// WriteText writes the document for a terminal.
func (d Document) WriteText(w io.Writer) error {
	var out bytes.Buffer
	fmt.Fprintln(&out, Line(d.Title))
	for _, section := range d.Sections {
		out.WriteString("\n")
		indent := ""
		if section.Heading != "" {
			fmt.Fprintln(&out, Line(section.Heading))
			indent = "  "
		}
		for line := range strings.Lines(section.text()) {
			fmt.Fprintln(&out, strings.TrimRight(indent+line, " \n"))
		}
	}
	_, err := out.WriteTo(w)
	return err
}

func (s Section) text() string {
	var out strings.Builder
	for _, line := range s.Lines {
		fmt.Fprintln(&out, Line(line))
	}
	if len(s.Rows) > 0 {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range append([][]string{s.Header}, s.Rows...) {
			fmt.Fprintln(table, joinMapped(row, "\t", Line))
		}
		_ = table.Flush() // a strings.Builder cannot fail
	}
	for line := range strings.Lines(Block(s.Output)) {
		out.WriteString("| " + line)
	}
	return out.String()
}

// WriteMarkdown writes the document as GitHub's Markdown.
func (d Document) WriteMarkdown(w io.Writer) error {
	var out bytes.Buffer
	fmt.Fprintf(&out, "## %s\n", markdown(d.Title))
	for _, section := range d.Sections {
		if section.Heading != "" {
			fmt.Fprintf(&out, "\n### %s\n", markdown(section.Heading))
		}
		for _, line := range section.Lines {
			fmt.Fprintf(&out, "\n%s\n", markdown(line))
		}
		if len(section.Rows) > 0 {
			fmt.Fprintf(&out, "\n| %s |\n|%s\n", joinMapped(section.Header, " | ", markdown), strings.Repeat("---|", len(section.Header)))
		}
		for _, row := range section.Rows {
			fmt.Fprintf(&out, "| %s |\n", joinMapped(row, " | ", markdown))
		}
		if section.Output != "" {
			fence := "```"
			for strings.Contains(section.Output, fence) {
				fence += "`"
			}
			fmt.Fprintf(&out, "\n%stext\n%s\n%s\n", fence, Block(section.Output), fence)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

var markdownEscapes = strings.NewReplacer(
	`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "<", `\<`, ">", `\>`, "&", `\&`, "|", `\|`,
	"~", `\~`, "#", `\#`, "$", `\$`, "://", `\://`, "www.", `www\.`,
	// GitHub finds mentions after it has removed backslashes, so a word joiner breaks them up.
	"@", "@&#8288;",
)

func markdown(text string) string { return markdownEscapes.Replace(Line(text)) }

func joinMapped(cells []string, separator string, convert func(string) string) string {
	converted := make([]string, len(cells))
	for i, cell := range cells {
		converted[i] = convert(cell)
	}
	return strings.Join(converted, separator)
}

// WriteJSON writes a value as indented JSON.
func WriteJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
