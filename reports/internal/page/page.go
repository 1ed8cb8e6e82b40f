// Package page writes report.html and the history site. Each page is one file that loads nothing from a network.
//
// Text from jobs and workloads reaches a page only through html/template, or as JSON that the scripts set as
// textContent. A content security policy that allows no other script stands behind both.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"

	"github.com/lfbatch/lfbatch/reports/internal/display"
)

// Signature is in every page that this package writes.
const Signature = `<meta name="generator" content="lfbatch">`

//go:embed assets
var assets embed.FS

// render writes the page whose body is NAME.html and whose script is NAME.js. The script's data is what writeData
// writes, with encoding/json, whose escapes keep it inside its element.
func render(w io.Writer, name, title string, body any, writeData func(io.Writer) error) error {
	functions := template.FuncMap{"line": display.Line, "lines": display.Block}
	page, err := template.New("frame.html").Funcs(functions).ParseFS(assets, "assets/frame.html", "assets/"+name+".html")
	if err != nil {
		return err
	}
	var parts [3][]byte
	for i, file := range []string{"style.css", "table.js", name + ".js"} {
		if parts[i], err = assets.ReadFile("assets/" + file); err != nil {
			return err
		}
	}
	script := string(parts[1]) + string(parts[2])
	sum := sha256.Sum256([]byte(script))
	err = page.Execute(w, map[string]any{
		"Title": title, "Body": body, "Style": template.CSS(parts[0]),
		"Policy": fmt.Sprintf("default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-%s'",
			base64.StdEncoding.EncodeToString(sum[:])),
	})
	if err != nil {
		return err
	}
	// The data is streamed past the template, which would hold several copies of it.
	if _, err := io.WriteString(w, `<script type="application/json" id="data">`); err != nil {
		return err
	}
	if err := writeData(w); err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "</script>\n<script>%s</script>\n</body>\n</html>\n", script)
	return err
}

// Image is a chart, drawn as SVG.
type Image struct {
	Title string
	SVG   []byte
}

// URL holds the whole image. As an img, an SVG can run nothing.
func (i Image) URL() template.URL {
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(i.SVG))
}
