package display

import (
	"encoding/xml"
	"fmt"
	"io"
)

// Outcome is how a JUnit case ended.
type Outcome int

// The outcomes.
const (
	Passed Outcome = iota
	Failed
	Skipped
)

// Case is a JUnit test case. Its text is raw.
type Case struct {
	Class, Name     string
	Outcome         Outcome
	Message, Output string
	Seconds         float64
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Out     string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes one suite as JUnit XML.
func WriteJUnit(w io.Writer, name string, cases []Case) error {
	suite := junitSuite{Name: Line(name), Tests: len(cases)}
	for _, c := range cases {
		written := junitCase{Class: Line(c.Class), Name: Line(c.Name), Time: fmt.Sprintf("%.3f", c.Seconds)}
		message := &junitMessage{Message: Line(c.Message), Text: Block(c.Output)}
		switch c.Outcome {
		case Failed:
			suite.Failures++
			written.Failure = message
		case Skipped:
			suite.Skipped++
			written.Skipped = message
		case Passed:
			written.Out = message.Message
		}
		suite.Cases = append(suite.Cases, written)
	}
	data, err := xml.MarshalIndent(suite, "  ", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s<testsuites>\n%s\n</testsuites>\n", xml.Header, data)
	return err
}
