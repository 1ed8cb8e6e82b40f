// Package chart draws a run's plots and a history's charts, as SVG and PNG.
package chart

import (
	"fmt"
	"image/color"
	"image/png"
	"io"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/lfbatch/lfbatch/reports/internal/display"
)

const (
	width          vg.Length = 720
	standardHeight vg.Length = 380
	margin         vg.Length = 14
	legendLine     vg.Length = 15
	legendEntries            = 18
	dotsPerInch              = 108
)

// Figure is a chart that is ready to be drawn.
type Figure struct {
	// Name is fit for a file. Title is raw text.
	Name, Title string

	// note says under the title what the marks mean.
	note        string
	height      vg.Length
	plot        *plot.Plot
	legendTitle string
	legend      []legendEntry
}

type legendEntry struct {
	label string
	look  look
	// line shows a stroke in place of a dot.
	line bool
}

func textStyle(size vg.Length, ink color.Color) text.Style {
	return text.Style{
		Color: ink, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size},
		Handler: plot.DefaultTextHandler, YAlign: draw.YCenter,
	}
}

func newFigure(title string) *Figure {
	p := plot.New()
	p.BackgroundColor = nil
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Label.TextStyle.Color = textStyle(11, ink).Font, ink
		axis.Tick.Label.Font, axis.Tick.Label.Color = textStyle(10, ink).Font, ink
		axis.Color, axis.Tick.Color = grey, grey
		axis.Tick.Length, axis.Label.Padding, axis.Padding = 4, 6, 0
	}
	return &Figure{Title: title, height: standardHeight, plot: p}
}

// painter draws on a plot's data area, given the place of each point.
type painter func(c draw.Canvas, at func(x, y float64) vg.Point)

func (paint painter) Plot(c draw.Canvas, p *plot.Plot) {
	toX, toY := p.Transforms(&c)
	paint(c, func(x, y float64) vg.Point { return vg.Point{X: toX(x), Y: toY(y)} })
}

func (f *Figure) paint(p painter) { f.plot.Add(p) }

// WriteSVG draws the figure as SVG.
func (f *Figure) WriteSVG(w io.Writer) error {
	canvas := vgsvg.New(width, f.height)
	f.draw(draw.New(canvas))
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// Arial has the same widths, for a reader who lacks the font.
	_, err := io.WriteString(w, strings.ReplaceAll(svg.String(), `style="font-family:Liberation Sans;`, `style="font-family:Liberation Sans,Arial,sans-serif;`))
	return err
}

// WritePNG draws the figure as PNG.
func (f *Figure) WritePNG(w io.Writer) error {
	canvas := vgimg.NewWith(vgimg.UseWH(width, f.height), vgimg.UseDPI(dotsPerInch))
	f.draw(draw.New(canvas))
	encoder := png.Encoder{CompressionLevel: png.BestSpeed}
	return encoder.Encode(w, canvas.Image())
}

func (f *Figure) draw(c draw.Canvas) {
	if _, raster := c.Canvas.(*vgimg.Canvas); !raster { // an image starts white
		c.SetColor(color.White)
		c.Fill(c.Path())
	}
	c = draw.Crop(c, margin, -margin, margin, -margin)
	c.FillText(textStyle(14, ink), vg.Point{X: c.Min.X, Y: c.Max.Y - 6}, display.Clip(f.Title, 95))
	c.FillText(textStyle(10, grey), vg.Point{X: c.Min.X, Y: c.Max.Y - 23}, display.Clip(f.note, 150))
	c.Max.Y -= 42
	c.Max.X -= f.drawLegend(c)
	f.plot.Draw(c)
}

// drawLegend draws beside the data, never over it, and returns the width that it took.
func (f *Figure) drawLegend(c draw.Canvas) vg.Length {
	if len(f.legend) == 0 {
		return 0
	}
	// An SVG may be shown in a wider font than it was laid out in.
	const sample, fallbackSlack vg.Length = 22, 1.08
	style := textStyle(10, ink)
	shown := f.legend[:min(len(f.legend), legendEntries)]
	title := display.Clip(f.legendTitle, 30)
	labels := make([]string, len(shown))
	wide := max(style.Width(title), 50)
	for i, entry := range shown {
		labels[i] = display.Clip(entry.label, 44)
		wide = max(wide, sample+fallbackSlack*style.Width(labels[i]))
	}
	at := vg.Point{X: c.Max.X - wide, Y: c.Max.Y - 5}
	if title != "" {
		c.FillText(textStyle(10, grey), at, title)
		at.Y -= legendLine
	}
	for i, entry := range shown {
		if entry.line {
			c.StrokeLine2(entry.look.stroke(2), at.X, at.Y, at.X+sample-6, at.Y)
		} else {
			entry.look.dot(c, vg.Point{X: at.X + 8, Y: at.Y}, 3.5)
		}
		c.FillText(style, vg.Point{X: at.X + sample, Y: at.Y}, labels[i])
		at.Y -= legendLine
	}
	if more := len(f.legend) - len(shown); more > 0 {
		c.FillText(textStyle(10, grey), at, fmt.Sprintf("and %d more", more))
	}
	return wide + margin
}
