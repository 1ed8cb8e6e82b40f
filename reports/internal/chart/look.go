package chart

import (
	"image/color"

	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// The hues are Okabe and Ito's, which stay apart under the common kinds of colour blindness.
var (
	blue      = color.NRGBA{0x00, 0x72, 0xB2, 0xFF}
	orange    = color.NRGBA{0xE6, 0x9F, 0x00, 0xFF}
	green     = color.NRGBA{0x00, 0x9E, 0x73, 0xFF}
	vermilion = color.NRGBA{0xD5, 0x5E, 0x00, 0xFF}
	purple    = color.NRGBA{0xCC, 0x79, 0xA7, 0xFF}
	sky       = color.NRGBA{0x56, 0xB4, 0xE9, 0xFF}
	ink       = color.NRGBA{0x22, 0x22, 0x22, 0xFF}
	grey      = color.NRGBA{0x70, 0x70, 0x70, 0xFF}
	silver    = color.NRGBA{0xB8, 0xB8, 0xB8, 0xFF}
	faint     = color.NRGBA{0xE8, 0xE8, 0xE8, 0xFF}

	hues   = []color.NRGBA{blue, orange, green, vermilion, purple, sky, ink}
	shapes = []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.RingGlyph{}, draw.SquareGlyph{}}
	dashes = [][]vg.Length{nil, {5, 3}, {1.5, 2.5}}
)

// look tells one series from another, by shape as well as by colour.
type look struct {
	hue    color.NRGBA
	shape  draw.GlyphDrawer
	dashes []vg.Length
}

func lookOf(series int) look {
	return look{hues[series%len(hues)], shapes[series%len(shapes)], dashes[series/len(hues)%len(dashes)]}
}

func solid(hue color.NRGBA) look { return look{hue: hue, shape: draw.CircleGlyph{}} }

func (l look) stroke(width vg.Length) draw.LineStyle {
	return draw.LineStyle{Color: l.hue, Width: width, Dashes: l.dashes}
}

func (l look) tint(alpha uint8) look {
	l.hue.A = alpha
	return l
}

func (l look) dot(c draw.Canvas, at vg.Point, radius vg.Length) {
	c.DrawGlyphNoClip(draw.GlyphStyle{Color: l.hue, Radius: radius, Shape: l.shape}, at)
}

// dots leaves out a dot that an earlier one all but covers, which bounds the time and the size of a crowded plot.
func (l look) dots(c draw.Canvas, points []vg.Point, radius vg.Length) {
	taken := map[[2]int]bool{}
	for _, point := range points {
		if cell := [2]int{int(point.X / radius), int(point.Y / radius)}; !taken[cell] {
			taken[cell] = true
			l.dot(c, point, radius)
		}
	}
}

// thin keeps of each half point of width only the first, lowest, highest and last point of a line, so that it looks the
// same, spikes included.
func thin(line []vg.Point) []vg.Point {
	var kept []vg.Point
	for start := 0; start < len(line); {
		end, low, high := start, start, start
		for ; end < len(line) && int(2*line[end].X) == int(2*line[start].X); end++ {
			if line[end].Y < line[low].Y {
				low = end
			}
			if line[end].Y > line[high].Y {
				high = end
			}
		}
		last := -1
		for _, i := range []int{start, min(low, high), max(low, high), end - 1} {
			if i != last {
				kept, last = append(kept, line[i]), i
			}
		}
		start = end
	}
	return kept
}

// crossGlyph is gonum's cross, thick enough to stand out among dots.
type crossGlyph struct{}

func (crossGlyph) DrawGlyph(c *draw.Canvas, style draw.GlyphStyle, at vg.Point) {
	r := style.Radius
	line := draw.LineStyle{Color: style.Color, Width: r * 0.6}
	c.StrokeLine2(line, at.X-r, at.Y-r, at.X+r, at.Y+r)
	c.StrokeLine2(line, at.X-r, at.Y+r, at.X+r, at.Y-r)
}

func rectangle(a, b vg.Point) []vg.Point {
	return []vg.Point{a, {X: b.X, Y: a.Y}, b, {X: a.X, Y: b.Y}, a}
}
